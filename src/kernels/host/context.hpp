// The execution context (device/context.hpp) on a CPU: one block of one thread.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <thread>

#include "device/context.hpp"
#include "device/reduce_copy.hpp"
#include "kernels/host/proxy_hooks.hpp"
#include "kernels/host/streaming.hpp"
#include "kernels/host/sum_16_bits.hpp"
#include "kernels/host/vector_unit.hpp"
#include "support/minifloat.hpp"
#include "support/spans.hpp"

namespace tutti {

/// Every flag store is a release and every flag load an acquire. That is free on x86, makes release() and
/// acquire() no-ops, and lets ThreadSanitizer follow the protocol.
class HostContext {
 public:
  using Pack = std::uint64_t;
  static constexpr std::size_t kPackAlignment = 1;
  static constexpr std::uint32_t kWarpSize = 1;
  static constexpr bool kSingleThread = true;
  static constexpr bool kCanTrace = true;
  static constexpr int kRanks = 0;

  HostContext(HostEnvironment environment, VectorUnit unit)
      : spins_(environment.oversubscribed ? 0 : kSpins),
        unit_(unit),
        proxy_hooks_(environment.proxy_hooks != nullptr ? *environment.proxy_hooks : nullptr) {}
  HostContext(const HostContext&) = delete;
  HostContext& operator=(const HostContext&) = delete;
  ~HostContext() {
    if (proxy_hooks_ != nullptr) proxy_hooks_->finish();
  }

  static std::uint32_t thread() { return 0; }
  static std::uint32_t threads() { return 1; }
  static std::uint32_t block() { return 0; }
  static std::uint32_t blocks() { return 1; }
  static constexpr int log2(std::uint32_t value) { return 31 - std::countl_zero(value | 1U); }

  static void barrier() {}
  static bool any(bool vote) { return vote; }
  static float group_reduce(float value, std::uint32_t /*group*/, auto /*combine*/) { return value; }
  static void drain_and_barrier() {}
  static void release() {}
  static void acquire() {}

  static LlLine load_line(const std::byte* from) {
    const auto* words = reinterpret_cast<const std::uint64_t*>(from);
    return {load_word(words), load_word(words + 1)};
  }
  static void store_line(std::byte* to, LlLine line) {
    auto* words = reinterpret_cast<std::uint64_t*>(to);
    store_word(words, line.low);
    store_word(words + 1, line.high);
  }
  static void load_line_if(bool predicate, const std::byte* from, LlLine& line) {
    if (predicate) line = load_line(from);
  }
  static void store_line_if(bool predicate, std::byte* to, LlLine line) {
    if (predicate) store_line(to, line);
  }
  static std::uint64_t load_word(const std::uint64_t* from) {
    return __atomic_load_n(from, __ATOMIC_ACQUIRE);
  }
  static void store_word(std::uint64_t* to, std::uint64_t word) {
    std::atomic_ref(*to).store(word, std::memory_order_release);
  }
  static std::uint64_t increment(std::uint64_t* word) { return std::atomic_ref(*word)++; }
  static void add(std::uint64_t* word, std::uint64_t value) { std::atomic_ref(*word) += value; }
  static void atomic_max(std::uint64_t* word, std::uint64_t value) { *word = std::max(*word, value); }

  template <CacheHint, class Unit>
  static Unit load(const std::byte* from) {
    Unit unit;
    std::memcpy(&unit, from, sizeof unit);
    return unit;
  }
  template <CacheHint, class Unit>
  static void store(std::byte* to, Unit unit) {
    std::memcpy(to, &unit, sizeof unit);
  }

  /// Later copies into `output` use non-temporal stores.
  void stream_into(std::span<const std::byte> output) { streamed_ = output; }
  [[nodiscard]] bool streams(const std::byte* to) const { return lies_in(streamed_, to); }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
    if (streams(to)) return stream_copy(to, from, bytes);
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a span with bytes has an address
    std::memcpy(to, from, bytes);
  }

  template <class Body>
  void vectorised(Body body) const {
    run_on(unit_, body);
  }

  /// Reduces the start of `args.spec`, if the CPU has a faster way than the general loop. Returns the bytes.
  template <class M>
  std::size_t reduce_leading_bytes(const M& math, const ReduceCopyArgs& args) {
    if constexpr (sizeof(typename M::Stored) == 2) {
      const Ranks ranks = args.spec.sources;
      const Operator op = args.arithmetic.op;
      std::array<WeightedSource, 64> sources;
      const bool is_sum =
          op == Operator::kSum || (op == Operator::kWeightedSum && args.arithmetic.divisor == 1);
      if (!is_sum || ranks.count > std::ssize(sources)) return 0;
      for (int rank = ranks.first; rank < ranks.end(); ++rank)
        sources[rank - ranks.first] = {args.source(rank),
                                       args.weights.of(*this, math, rank, rank == args.own_index)};
      return sum_16_bit_floats(unit_, args.arithmetic.element, std::span(sources).first(ranks.count),
                               {args.spec.out, args.spec.bytes});
    }
    return 0;
  }

  static FloatPair widen_fp8_pair(const Minifloat& format, std::uint16_t codes) {
    return tutti::widen_fp8_pair(format, codes);
  }
  static std::uint16_t narrow_fp8_pair(const Minifloat& format, FloatPair values) {
    return tutti::narrow_fp8_pair(format, values);
  }
  static float widen_half(std::uint16_t code) { return half_format().widen(code); }
  static std::uint16_t narrow_half(float value) {
    return static_cast<std::uint16_t>(half_format().narrow(value));
  }
  static std::uint16_t narrow_bfloat16(float value) { return tutti::narrow_bfloat16(value); }

  static void launch_dependents() {}

  void progress_proxy() const {
    if (proxy_hooks_ != nullptr) proxy_hooks_->progress();
  }

  /// Null if the communicator is on one host.
  [[nodiscard]] ProxyHooks* proxy_hooks() const { return proxy_hooks_; }

  /// Spins, then yields, then sleeps: a peer that is minutes late should not cost a core.
  [[nodiscard]] bool pause(std::uint32_t polls) const {
    progress_proxy();
    if (polls < spins_) {
      relax_core();
      return false;
    }
    if (polls < spins_ + kYields) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kSleepTime);
    }
    return true;
  }

  /// In nanoseconds.
  static std::uint64_t clock() {
    const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
    return static_cast<std::uint64_t>(now.count());
  }

 private:
  static constexpr std::uint32_t kSpins = 2000;
  static constexpr std::uint32_t kYields = 20000;
  static constexpr std::chrono::microseconds kSleepTime{50};

  std::uint32_t spins_;
  VectorUnit unit_;
  ProxyHooks* proxy_hooks_;
  std::span<const std::byte> streamed_;
};

}  // namespace tutti
