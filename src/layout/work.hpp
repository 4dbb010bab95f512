// The work descriptors: all that a kernel is told about one launch. Plain data, passed by value, so
// that a graph can replay it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "layout/transfers.hpp"
#include "support/minifloat.hpp"

namespace tutti {

/// Which collective.
enum class Kind : std::uint8_t {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kBroadcast,
  kReduce,
  kGather,
  kScatter,
  kAllToAll,
};

/// The enumerators are in algorithms/variants.hpp.
enum class Variant : std::uint8_t;
inline constexpr std::size_t kMaxVariants = 32;

/// Signed integers share the unsigned types: sums and products have the same bits.
enum class Element : std::uint8_t { kU8, kU32, kU64, kFp8, kHalf, kBfloat16, kFloat, kDouble };

enum class Operator : std::uint8_t {
  kSum,
  kWeightedSum,  ///< PreMulSum and Avg
  kProduct,
  kMinMax,  ///< minimum or maximum
};

/// How elements are reduced. The default passes a single source through unchanged.
struct Arithmetic {
  Element element = Element::kU64;
  Operator op = Operator::kSum;
  bool is_signed = false;
  bool maximum = false;         ///< with kMinMax
  bool weights_differ = false;  ///< each rank has its own weight, sent in its round header
  Fp8 fp8 = Fp8::kE4M3;
  /// A weighted sum is divided by this; 1 means no division. For half, bfloat16, float and double, any other
  /// value is in units of 2^-16.
  std::uint16_t divisor = 1;

  /// The fill byte that turns any floating-point element into a NaN.
  [[nodiscard]] constexpr std::byte poison() const { return std::byte(fp8 >= Fp8::kE4M3Fnuz ? 0x80 : 0xff); }
};

constexpr bool reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduceScatter || kind == Kind::kReduce;
}

constexpr bool only_root_has_input(Kind kind) { return kind == Kind::kBroadcast || kind == Kind::kScatter; }
constexpr bool only_root_has_output(Kind kind) { return kind == Kind::kReduce || kind == Kind::kGather; }
constexpr bool has_root(Kind kind) { return only_root_has_input(kind) || only_root_has_output(kind); }

/// Whether `rank` has an input buffer (has_input) or an output buffer (has_output).
constexpr bool has_input(Kind kind, int root, int rank) { return rank == root || !only_root_has_input(kind); }
constexpr bool has_output(Kind kind, int root, int rank) {
  return rank == root || !only_root_has_output(kind);
}

/// Whether the input, or the output, holds one part for each rank.
constexpr bool input_has_part_per_rank(Kind kind) {
  return kind == Kind::kReduceScatter || kind == Kind::kScatter || kind == Kind::kAllToAll;
}
constexpr bool output_has_part_per_rank(Kind kind) {
  return kind == Kind::kAllGather || kind == Kind::kGather || kind == Kind::kAllToAll;
}

constexpr bool has_part_per_rank(Kind kind) {
  return input_has_part_per_rank(kind) || output_has_part_per_rank(kind);
}

/// Whether zero copy reads peers' inputs, and whether it writes their outputs.
constexpr bool reads_peer_input(Kind kind) { return reduces(kind) || kind == Kind::kBroadcast; }
constexpr bool writes_peer_output(Kind kind) { return kind != Kind::kReduceScatter; }

/// The location of a user buffer within a registered buffer, which a rank offers to its peers for zero copy.
struct RegisteredRange {
  std::uint64_t offset = 0;
  std::uint32_t row = 0;     ///< in DeviceComm::registrations
  std::uint32_t serial = 0;  ///< the registration that `row` must still hold; 0 if no peer needs the buffer
};

/// Set in RoundHeader::signature if the sender offers zero copy. No signature uses this bit.
inline constexpr std::uint64_t kZeroCopyOfferBit = std::uint64_t{1} << 63;

/// One collective.
struct Work {
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::uint64_t bytes = 0;      ///< of one rank's part, or of the whole buffer if it is not split
  std::uint64_t signature = 0;  ///< what all ranks must agree on (plan/signature.hpp)
  std::uint64_t weight = 0;     ///< this rank's factor in a weighted sum, in the bits of an element
  const std::byte* weight_address = nullptr;  ///< if set, the factor is read from here when the work runs
  std::uint32_t piece = 0;                    ///< bytes that a block sends to one peer at a time
  int root = 0;
  Arithmetic arithmetic;
  Kind kind = Kind::kAllReduce;
  Variant variant{};
  std::uint8_t element_bytes = 1;
  bool offers_zero_copy = false;       ///< this rank offers zero copy (algorithms/direct/zero_copy.hpp)
  bool fp32_partials = false;          ///< partial results are sent in fp32 (device/fp32_partials.hpp)
  bool shares_slots = false;           ///< peers read what all of them need from the sender's slot
  std::uint16_t pipelined_pieces = 1;  ///< in double-tree, the pieces of a chunk for each tree
  RegisteredRange in_offer;            ///< where `in` is, for zero copy
  RegisteredRange out_offer;           ///< where `out` is
  std::uint64_t zero_copy_launch = 0;  ///< counts the eager launches with offers, from 1
  /// Fusion::hash, if this is the first call of a fusion. Round headers carry it in place of a weight,
  /// and piece headers with the call's number.
  std::uint64_t fusion_hash = 0;

  [[nodiscard]] constexpr bool has_input(int rank) const { return tutti::has_input(kind, root, rank); }
  [[nodiscard]] constexpr bool has_output(int rank) const { return tutti::has_output(kind, root, rank); }
};

/// Small collectives that share a launch. The struct must fit a kernel's 4 KiB of arguments.
///
/// A rank does not know how its peers have grouped their calls. So the first call runs as it would alone,
/// except that its headers carry `hash`. If all ranks sent the same hash, the remaining calls share rounds,
/// or across hosts pieces. Otherwise they run one by one, which a peer cannot tell from separate launches.
struct Fusion {
  static constexpr int kCapacity = 64;
  static constexpr int kRoutedHashBits = 40;  ///< the width of `hash` across hosts

  /// The fields of Work that a small collective needs.
  struct Call {
    const std::byte* in;
    std::byte* out;
    std::uint64_t signature;
    std::uint64_t weight;
    Arithmetic arithmetic;
    std::uint16_t bytes;
    std::uint16_t piece;
    std::uint16_t root;
    Kind kind;
    Variant variant;
  };

  std::uint64_t hash = 0;  ///< of all the calls' signatures; never 0
  int count = 0;
  /// With LL, the calls' data is concatenated, and a block takes `piece` bytes of it per round.
  /// `starts` has each call's offset in it, followed by the total length. Across hosts it has
  /// each call's offset in a FIFO's slot, and a 0 begins a bundle (algorithms/fused/fused_routed.hpp).
  std::uint32_t piece = 0;
  std::array<std::uint32_t, kCapacity + 1> starts{};
  std::array<Call, kCapacity> calls{};
};

constexpr Work work_of(const Fusion::Call& call) {
  return {.in = call.in,
          .out = call.out,
          .bytes = call.bytes,
          .signature = call.signature,
          .weight = call.weight,
          .piece = call.piece,
          .root = call.root,
          .arithmetic = call.arithmetic,
          .kind = call.kind,
          .variant = call.variant};
}

/// Sends a one-sided signal to `peer` or, if `wait_count` is not 0, waits for that many signals from `peer`.
struct Signal {
  int peer = 0;
  std::uint32_t wait_count = 0;
  std::uint64_t put_number = 0;  ///< if the signal follows an eager put: that put's number, from 1
};

struct Grid {
  static constexpr std::uint32_t kWarpSize = 32;   ///< threads, on a GPU: a wave, or half of one
  static constexpr std::uint32_t kTwoWaves = 128;  ///< threads: two waves of 64, or four warps of 32

  std::uint32_t blocks = 1;
  std::uint32_t threads = 1;  ///< a power of two
};

}  // namespace tutti
