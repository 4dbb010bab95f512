// AddRmsNorm on a CPU, in loops that the compiler vectorises.
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numeric>

#include "harness/platform.hpp"
#include "rms_norm/add_rms_norm.hpp"
#include "support/minifloat.hpp"

namespace tutti::perf {
namespace {

void add_rms_norm(const AddRmsNorm& call) {
  const auto* weight = reinterpret_cast<const std::uint16_t*>(call.weight);
  for (std::size_t row = 0; row < call.rows; ++row) {
    auto* matrix = reinterpret_cast<std::uint16_t*>(call.matrix) + row * call.columns;
    auto* residual = reinterpret_cast<std::uint16_t*>(call.residual) + row * call.columns;
    std::array<float, AddRmsNorm::kColumnUnit> squares{};
    for (std::size_t first = 0; first < call.columns; first += squares.size()) {
      for (std::size_t i = 0; i < squares.size(); ++i) {
        std::uint16_t& input = residual[first + i];
        input = narrow_bfloat16(widen_bfloat16(matrix[first + i]) + widen_bfloat16(input));
        squares[i] += widen_bfloat16(input) * widen_bfloat16(input);
      }
    }
    const float mean = std::reduce(squares.begin(), squares.end()) / static_cast<float>(call.columns);
    const float inverse = 1 / std::sqrt(mean + call.epsilon);
    for (std::size_t i = 0; i < call.columns; ++i)
      matrix[i] = narrow_bfloat16(widen_bfloat16(residual[i]) * inverse * widen_bfloat16(weight[i]));
  }
}

}  // namespace

void launch(const AddRmsNorm& call, tuttiStream_t stream) {
  harness::call_on_host(
      [](void* copy) { add_rms_norm(*std::unique_ptr<AddRmsNorm>(static_cast<AddRmsNorm*>(copy))); },
      new AddRmsNorm(call), stream);
}

}  // namespace tutti::perf
