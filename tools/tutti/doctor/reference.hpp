// The inputs of the checked calls, and the outputs that they must give.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/layout.hpp"
#include "harness/numbers.hpp"

namespace tutti::doctor {

using Elements = std::vector<harness::Bits>;

/// The data of one call, on all ranks. The inputs reduce to the same bits in any order.
struct CallData {
  const harness::Numbers* numbers;
  harness::Case call;
  std::uint64_t seed;

  [[nodiscard]] Elements input(int rank) const;
  [[nodiscard]] Elements output(int rank) const;
};

/// Random whole steps of a quantization to `bits` bits, times `factor`. Each block has the largest step.
Elements whole_steps(const CallData& data, int bits, int factor);

/// The operands of tuttiAllReduceLayerNorm other than the matrix.
struct NormOperands {
  static constexpr float kEpsilon = 1e-5F;

  Elements residual;
  Elements bias;
  Elements scale;
  Elements shift;
};

/// Computed in double precision.
Elements layer_norm(const harness::Numbers& numbers, const Elements& sum, const NormOperands& operands);

}  // namespace tutti::doctor
