// A collective's signature: what all ranks must agree on, in the one word that a greeting carries.
#pragma once

#include <cstdint>
#include <string>

#include "plan/operation.hpp"

namespace tutti {

/// The most ranks that a signature can tell apart as roots, and so the most in a communicator.
inline constexpr int kMaxRanks = 1 << 13;

inline constexpr int kCountShift = 23;
inline constexpr int kNormCountBits = 35;  ///< that a fused LayerNorm leaves for the count

/// Counts are compared modulo 2^40, and stored plus 1, so that no signature is 0. Without a root, its low 7
/// bits hold the limit on blocks.
constexpr std::uint64_t signature_of(const Collective& call) {
  return static_cast<std::uint64_t>(call.kind) | static_cast<std::uint64_t>(call.type) << 3 |
         static_cast<std::uint64_t>(call.reduction.op) << 7 | static_cast<std::uint64_t>(call.root) << 10 |
         std::uint64_t{call.max_blocks} << 10 | ((std::uint64_t{call.count} + 1) << kCountShift & ~kOffering);
}

/// The rows of a fused LayerNorm are up to 1024 times this long.
inline constexpr std::uint32_t kNormRowUnit = 64;

/// The root's other 6 bits tell of a fused LayerNorm. With the count's top 5, they hold the length of its
/// rows.
constexpr std::uint64_t with_norm(std::uint64_t signature, std::uint32_t row_bytes) {
  const std::uint64_t units = row_bytes / kNormRowUnit - 1;
  return signature | (1 + units % 32) << 17 | units / 32 << (kCountShift + kNormCountBits);
}

constexpr Kind kind_in(std::uint64_t signature) { return static_cast<Kind>(signature % 8); }

/// For example "Reduce(count 1024, float, sum, root 3)".
std::string describe_signature(std::uint64_t signature);

}  // namespace tutti
