// A collective's signature: all that the ranks must agree on, packed into one word of the round header.
#pragma once

#include <cstdint>
#include <string>

#include "layout/epilogue.hpp"
#include "plan/operation.hpp"

namespace tutti {

/// The limit on a communicator's size: the signature's root field has 13 bits.
inline constexpr int kMaxRanks = 1 << 13;

inline constexpr int kCountShift = 23;
inline constexpr int kNormCountBits = 35;  ///< width of the count field when a norm is fused

/// Bits 0-2 hold the kind, 3-6 the type, 7-9 the operator, 10-22 the root and 23-62 the count. The count is
/// stored plus 1, modulo 2^40, so that no signature is 0. In a collective without a root, the low 7 bits of
/// the root field hold Collective::max_blocks.
constexpr std::uint64_t signature_of(const Collective& call) {
  return static_cast<std::uint64_t>(call.kind) | static_cast<std::uint64_t>(call.type) << 3 |
         static_cast<std::uint64_t>(call.reduction.op) << 7 | static_cast<std::uint64_t>(call.root) << 10 |
         std::uint64_t{call.max_blocks} << 10 |
         ((std::uint64_t{call.count} + 1) << kCountShift & ~kZeroCopyOfferBit);
}

/// A row of a fused norm has 1 to 1024 units of this many bytes.
inline constexpr std::uint32_t kNormRowUnit = 64;

/// Whether with_norm() can encode a call.
constexpr bool can_sign_norm(std::uint64_t count, std::uint32_t row_bytes) {
  return row_bytes % kNormRowUnit == 0 && row_bytes <= 1024 * kNormRowUnit &&
         (count + 1) >> kNormCountBits == 0;
}

/// In the operator field of a call with a norm, beside the EpilogueKind. The plan depends on it.
inline constexpr std::uint64_t kNormInFp8 = 4;

/// Adds a fused norm to the `signature` of a sum. The upper 6 bits of the root field become nonzero; together
/// with the top 5 bits of the count field they encode the row length.
constexpr std::uint64_t with_norm(std::uint64_t signature, const Epilogue& norm) {
  const std::uint64_t op =
      static_cast<std::uint64_t>(norm.kind) | (norm.output != NormOutput::kElement ? kNormInFp8 : 0);
  const std::uint64_t units = norm.row_bytes / kNormRowUnit - 1;
  return signature | op << 7 | (1 + units % 32) << 17 | units / 32 << (kCountShift + kNormCountBits);
}

constexpr Kind kind_in(std::uint64_t signature) { return static_cast<Kind>(signature % 8); }

/// For example "Reduce(count 1024, float, sum, root 3)".
std::string describe_signature(std::uint64_t signature);

}  // namespace tutti
