// Sums of half and bfloat16 in one pass, with x86's conversion instructions. Compilers do not find those in
// the general reduce loop, which is then bound by conversion. The bits are the same.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/host/vector_unit.hpp"
#include "layout/work.hpp"

namespace tutti {

struct WeightedSource {
  const std::byte* data;
  float weight;
};

/// Sums `sources` in their order into as much of `out` as whole vectors cover, and returns those bytes. That
/// is none if `unit` lacks the instructions. `element` is kHalf or kBfloat16, and `out` may be a source.
std::size_t sum_16_bit_floats(VectorUnit unit, Element element, std::span<const WeightedSource> sources,
                              std::span<std::byte> out);

}  // namespace tutti
