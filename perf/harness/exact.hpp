// Inputs on which a reduction's order does not matter: small whole numbers for which every partial
// result is exact in the type. They can check any library and any algorithm.
#pragma once

#include <cstddef>

#include "harness/layout.hpp"
#include "harness/numbers.hpp"

namespace tutti::harness {

/// Element `index` of a rank's input. Arbitrary bits if the collective does not reduce.
Bits exact_input(const Numbers& numbers, const Case& call, int rank, std::size_t index);

/// The rank's factor for kMulSum.
Bits exact_scalar(const Numbers& numbers, int rank);

/// Whether `found` is a correct result, given the reference result `expected` for exact_input() data.
bool is_acceptable(const Numbers& numbers, const Case& call, Bits found, Bits expected);

}  // namespace tutti::harness
