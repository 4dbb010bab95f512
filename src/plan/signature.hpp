// A collective's signature: what all ranks must agree on, in the one word that a greeting carries.
#pragma once

#include <cstdint>
#include <string>

#include "plan/operation.hpp"

namespace tutti {

/// The most ranks that a signature can tell apart as roots, and so the most in a communicator.
inline constexpr int kMaxRanks = 1 << 13;

/// Counts are compared modulo 2^40.
constexpr std::uint64_t signature_of(const Collective& call) {
  return static_cast<std::uint64_t>(call.kind) | static_cast<std::uint64_t>(call.type) << 3 |
         static_cast<std::uint64_t>(call.reduction.op) << 7 | static_cast<std::uint64_t>(call.root) << 10 |
         (std::uint64_t{call.count} << 23 & ~kOffering);
}

constexpr Kind kind_in(std::uint64_t signature) { return static_cast<Kind>(signature % 8); }

/// For example "Reduce(count 1024, float, sum, root 3)".
std::string describe_signature(std::uint64_t signature);

}  // namespace tutti
