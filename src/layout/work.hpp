// The work descriptors: all that a kernel is told about one launch. Plain data, passed by value, so
// that a graph can replay it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "layout/transfers.hpp"
#include "support/minifloat.hpp"

namespace tutti {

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

/// Its enumerators are in algorithms/variants.hpp.
enum class Variant : std::uint8_t;
inline constexpr std::size_t kMaxVariants = 32;

/// Signed integers share the unsigned types: sums and products have the same bits.
enum class Element : std::uint8_t { kU8, kU32, kU64, kFp8, kHalf, kBfloat16, kFloat, kDouble };

enum class Operator : std::uint8_t {
  kSum,
  kWeightedSum,  ///< PreMulSum and Avg
  kProduct,
  kExtreme,  ///< minimum or maximum
};

/// How elements combine. The default passes a single source through unchanged.
struct Arithmetic {
  Element element = Element::kU64;
  Operator op = Operator::kSum;
  bool is_signed = false;
  bool maximum = false;
  bool weights_differ = false;  ///< each rank has its own weight, which travels in its greeting
  Fp8 fp8 = Fp8::kE4M3;
  /// Divides a weighted sum, unless it is 1. For floats wider than fp8 it counts in units of 2^-16.
  std::uint16_t divisor = 1;

  /// The byte that makes any float a NaN.
  [[nodiscard]] constexpr std::byte poison() const { return std::byte(fp8 >= Fp8::kE4M3Fnuz ? 0x80 : 0xff); }
};

constexpr bool reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduceScatter || kind == Kind::kReduce;
}

constexpr bool only_root_has_input(Kind kind) { return kind == Kind::kBroadcast || kind == Kind::kScatter; }
constexpr bool only_root_has_output(Kind kind) { return kind == Kind::kReduce || kind == Kind::kGather; }
constexpr bool has_root(Kind kind) { return only_root_has_input(kind) || only_root_has_output(kind); }

/// Whether `rank` has an input, and an output.
constexpr bool has_input(Kind kind, int root, int rank) { return rank == root || !only_root_has_input(kind); }
constexpr bool has_output(Kind kind, int root, int rank) {
  return rank == root || !only_root_has_output(kind);
}

/// Whether the input, or the output, holds one part for each rank.
constexpr bool input_is_split(Kind kind) {
  return kind == Kind::kReduceScatter || kind == Kind::kScatter || kind == Kind::kAllToAll;
}
constexpr bool output_is_split(Kind kind) {
  return kind == Kind::kAllGather || kind == Kind::kGather || kind == Kind::kAllToAll;
}

constexpr bool is_split(Kind kind) { return input_is_split(kind) || output_is_split(kind); }

/// Whether zero copy reads peers' inputs, and whether it writes their outputs.
constexpr bool reads_peer_input(Kind kind) { return reduces(kind) || kind == Kind::kBroadcast; }
constexpr bool writes_peer_output(Kind kind) { return kind != Kind::kReduceScatter; }

/// A place in a registered buffer.
struct Offer {
  std::uint64_t offset = 0;
  std::uint32_t row = 0;     ///< in DeviceComm::registrations
  std::uint32_t serial = 0;  ///< which that row must still hold; 0 if peers do not need the buffer
};

/// The bit of a greeting, unused by signatures, that says that it comes with an offer.
inline constexpr std::uint64_t kOffering = std::uint64_t{1} << 63;

/// One collective.
struct Work {
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::uint64_t bytes = 0;      ///< of one rank's part; of the whole buffer where that is not split
  std::uint64_t signature = 0;  ///< what all ranks must agree on (plan/signature.hpp)
  std::uint64_t weight = 0;     ///< this rank's factor in a weighted sum, in the bits of an element
  const std::byte* weight_address = nullptr;  ///< if set, the factor is read from here when the work runs
  std::uint32_t piece = 0;                    ///< bytes that a block sends to one peer in one step
  int root = 0;
  Arithmetic arithmetic;
  Kind kind = Kind::kAllReduce;
  Variant variant{};
  std::uint8_t element_bytes = 1;
  bool offers = false;         ///< this rank could do without staging (algorithms/direct/zero_copy.hpp)
  bool wide_partials = false;  ///< partial results go from rank to rank in fp32 (device/fp32_partials.hpp)
  Offer in_offer;
  Offer out_offer;
  std::uint64_t offer_number = 0;  ///< among the eager launches with offers, from 1
  std::uint64_t fusion_hash =
      0;  ///< the hash of the fusion that it opens; greetings carry it in place of a weight
  std::uint64_t unit_weight = 0;  ///< 1 in the bits of an element, for sums that are weighted already

  [[nodiscard]] constexpr bool has_input(int rank) const { return tutti::has_input(kind, root, rank); }
  [[nodiscard]] constexpr bool has_output(int rank) const { return tutti::has_output(kind, root, rank); }
};

/// Small collectives that share a launch. It must fit a kernel's 4 KiB of arguments.
///
/// A rank does not know how its peers have grouped their calls. So the first call is made just as it would be
/// alone, but that its greeting has the hash of all the calls for its terms. If all ranks have the same
/// terms, the other calls share rounds. If not, they go one by one, which to a peer looks like so many
/// launches.
struct Fusion {
  static constexpr int kCapacity = 64;

  /// The fields of a Work that a small one needs.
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

  std::uint64_t hash = 0;  ///< of the signatures, and not 0
  int count = 0;
  /// With packets, the calls' words lie in one row, of which a block takes `piece` bytes in a round. `starts`
  /// has where each call begins, and then where the last ends.
  std::uint32_t piece = 0;
  std::array<std::uint32_t, kCapacity + 1> starts{};
  std::array<Call, kCapacity> calls{};
};

/// A one-sided signal to a peer, or a wait for some from it.
struct Signal {
  int peer = 0;
  std::uint32_t awaited = 0;
  std::uint64_t put_number = 0;  ///< among the eager puts, from 1, if it follows one
};

/// Combines `in` into `out`.
struct Bias {
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::uint64_t bytes = 0;
  Arithmetic arithmetic;
};

struct Grid {
  static constexpr std::uint32_t kTwoWaves = 128;  ///< lanes, or more waves where those are narrow

  std::uint32_t blocks = 1;
  std::uint32_t threads = 1;  ///< a power of two
};

}  // namespace tutti
