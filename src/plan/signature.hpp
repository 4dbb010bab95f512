// A collective's signature: what all ranks must agree on, in the one word that a greeting carries.
#pragma once

#include <cstdint>
#include <string>

#include "plan/operation.hpp"

namespace tutti {

/// The most ranks that a signature can tell apart as roots, and so the most in a communicator.
inline constexpr int kMaxRanks = 1 << 13;

/// Counts are compared modulo 2^40. Without a root, its low 7 bits hold the limit on blocks.
constexpr std::uint64_t signature_of(const Collective& call) {
  return static_cast<std::uint64_t>(call.kind) | static_cast<std::uint64_t>(call.type) << 3 |
         static_cast<std::uint64_t>(call.reduction.op) << 7 | static_cast<std::uint64_t>(call.root) << 10 |
         std::uint64_t{call.most_blocks} << 10 | (std::uint64_t{call.count} << 23 & ~kOffering);
}

/// The root's other 6 bits tell of a fused LayerNorm, and the length of its rows modulo 61.
constexpr std::uint64_t with_norm(std::uint64_t signature, std::uint32_t row_bytes) {
  return signature | std::uint64_t{1 + row_bytes % 61} << 17;
}

constexpr Kind kind_in(std::uint64_t signature) { return static_cast<Kind>(signature % 8); }

/// For example "Reduce(count 1024, float, sum, root 3)".
std::string describe_signature(std::uint64_t signature);

}  // namespace tutti
