#include "harness/exact.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tutti::harness {
namespace {

/// Scrambles a counter into well-mixed bits.
std::uint64_t mix(std::uint64_t x) {
  for (int round = 0; round < 3; ++round) x = (x ^ (x >> 31) ^ 0x5bd1e995) * 0x9e3779b97f4a7c15;
  return x ^ (x >> 32);
}

}  // namespace

Bits exact_input(const Numbers& numbers, const Case& call, int rank, std::size_t index) {
  const auto ranks = static_cast<std::uint64_t>(call.ranks);
  const std::uint64_t random = mix(index * ranks + static_cast<std::uint64_t>(rank));
  if (!reduces(call.pattern)) return random >> (64 - 8 * numbers.size());

  const std::uint64_t position = (static_cast<std::uint64_t>(rank) + mix(~index)) % ranks;
  const std::uint64_t max_exact = std::uint64_t{1} << std::min(numbers.digits(), 20);
  const double sign = (random >> 63) != 0 ? -1 : 1;
  if (call.op == ncclProd)
    return numbers.encode(position < 3 ? sign * static_cast<double>(1 + random % 2) : sign);
  if (call.op == ncclMin || call.op == ncclMax)
    return numbers.encode(sign * static_cast<double>(random % max_exact));

  // The largest exact sum is divided among the ranks. With more ranks than that sum, some contribute zero.
  const std::uint64_t budget = call.op == kMulSum ? max_exact / 2 : max_exact;
  const std::uint64_t max_magnitude = budget / ranks + (position < budget % ranks ? 1 : 0);
  const auto magnitude = static_cast<double>(random % (max_magnitude + 1));
  return numbers.encode(call.op == ncclAvg && numbers.is_float() ? magnitude : sign * magnitude);
}

Bits exact_scalar(const Numbers& numbers, int rank) { return numbers.encode(1 + rank % 2); }

bool is_acceptable(const Numbers& numbers, const Case& call, Bits found, Bits expected) {
  if (found == expected) return true;
  if (!reduces(call.pattern) || !numbers.is_float()) return false;
  // Only an average over a number of ranks that is no power of two is inexact. A library that works in
  // the type itself rounds each product and each sum.
  const bool inexact = call.op == ncclAvg && !std::has_single_bit(static_cast<unsigned>(call.ranks));
  const double wanted = numbers.decode(expected);
  const double slack = inexact ? (call.ranks + 1) * std::ldexp(wanted, -numbers.digits()) : 0;
  return std::abs(numbers.decode(found) - wanted) <= slack;  // also lets the sign of zero differ
}

}  // namespace tutti::harness
