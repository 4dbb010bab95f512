#include "bert/device/gemm_check.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "bert/device/timer.hpp"
#include "bert/failure.hpp"
#include "bert/noise.hpp"

namespace tutti::bert {
namespace {

constexpr std::size_t kLargeSide = harness::kOnGpu ? 4096 : 768;
constexpr std::size_t kTinySide = 16;
/// Below this dimension, a GEMM is limited by memory or occupancy, not by arithmetic.
constexpr std::size_t kEfficientSide = harness::kOnGpu ? 256 : 64;
/// A GEMM is slow if it takes this many times as long as expected.
constexpr double kSlowFactor = 4;

std::array<Gemm, 2> both_layouts(std::size_t m, std::size_t n, std::size_t k) {
  return {Gemm::dense(m, n, k, Layout::kNByK), Gemm::dense(m, n, k, Layout::kKByN)};
}

/// Random operands, because GPUs multiply constant data faster than real data.
std::vector<std::byte> make_noise(Type type) {
  std::vector<float> values(kMiB);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(random_level(0, i)) / 128;
  return narrowed(type, values);
}

}  // namespace

Stopwatch device_stopwatch(tuttiStream_t stream) {
  return [stream](const std::function<void()>& enqueue) {
    constexpr double kTrialSeconds = 1e-3;
    seconds_of(enqueue, stream);  // loads the kernel
    const double once = seconds_of(enqueue, stream);
    const auto repeats = static_cast<int>(std::clamp(std::ceil(kTrialSeconds / once), 1.0, 50.0));
    Work trial = [&] {
      for (int i = 0; i < repeats; ++i) enqueue();
    };
    if (harness::kOnGpu) trial = as_graph(trial, stream);
    return std::min({seconds_of(trial, stream), seconds_of(trial, stream), seconds_of(trial, stream)}) /
           repeats;
  };
}

GemmCheck::GemmCheck(Blas& blas, const Queue& queue, Stopwatch stopwatch)
    : blas_(blas),
      queue_(queue),
      stopwatch_(std::move(stopwatch)),
      noise_(make_noise(queue.type)),
      large_(fastest("large", both_layouts(kLargeSide, kLargeSide, kLargeSide))),
      call_seconds_(fastest("tiny", both_layouts(kTinySide, kTinySide, kTinySide)).seconds) {}

Choice GemmCheck::choose(const std::string& name, std::span<const Gemm> forms) const {
  Choice choice = fastest(name, forms);
  choice.slow = choice.seconds > kSlowFactor * expected_seconds(choice.gemm);
  return choice;
}

Choice GemmCheck::choose(const std::string& name, std::size_t m, std::size_t n, std::size_t k) const {
  return choose(name, both_layouts(m, n, k));
}

Choice GemmCheck::choose_for_rows(const Choice& whole, std::size_t m) const {
  return choose(whole.name, std::array{Gemm::dense(m, whole.gemm.n, whole.gemm.k, whole.gemm.layout)});
}

Choice GemmCheck::fastest(const std::string& name, std::span<const Gemm> forms) const {
  Choice best{.name = name};
  for (const Gemm& gemm : forms) {
    const harness::Buffer a = operand(gemm.count, gemm.m, gemm.a);
    const harness::Buffer b = operand(gemm.count, gemm.b_rows(), gemm.b);
    const harness::Buffer c = operand(gemm.count, gemm.m, gemm.c);
    for (const Multiply& multiply : blas_.algorithms(gemm)) {
      const double seconds = stopwatch_([&] { multiply(a.get(), b.get(), c.get()); });
      const bool first = best.tried++ == 0;
      if (first) best.default_seconds = seconds;
      if (first || seconds < best.seconds) {
        best.gemm = gemm;
        best.multiply = multiply;
        best.seconds = seconds;
      }
    }
  }
  if (best.tried == 0) fail("{} has no algorithm for the {} GEMM in this type", blas_.name(), name);
  return best;
}

harness::Buffer GemmCheck::operand(std::size_t count, std::size_t rows, Strides strides) const {
  const std::size_t bytes = queue_.bytes((count - 1) * strides.matrix + rows * strides.row);
  harness::Buffer buffer = harness::allocate(bytes);
  for (std::size_t at = 0; at < bytes; at += noise_.size()) {
    harness::copy(buffer.get() + at, noise_.data(), std::min(noise_.size(), bytes - at), queue_.stream);
  }
  return buffer;
}

double GemmCheck::expected_seconds(Gemm gemm) const {
  for (std::size_t* side : {&gemm.m, &gemm.n, &gemm.k}) *side = std::max(*side, kEfficientSide);
  return call_seconds_ + large_.seconds * gemm.flops() / large_.gemm.flops();
}

}  // namespace tutti::bert
