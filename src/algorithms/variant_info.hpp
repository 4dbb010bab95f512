// The columns of the table of variants (algorithms/variants.hpp).
#pragma once

#include <cstdint>
#include <string_view>

#include "algorithms/cost.hpp"
#include "layout/work.hpp"

namespace tutti {

/// The kernel that holds a variant. A kernel needs the registers of its heaviest variant, so light ones have
/// their own.
enum class KernelFamily : std::uint8_t {
  kWord,    ///< the LL protocol, in one round with a thread for each word
  kLl,      ///< the LL protocol (device/ll_protocol.hpp)
  kSimple,  ///< the Simple protocol (device/simple_protocol.hpp)
  kRouted,  ///< the Simple protocol over FIFOs (device/router.hpp)
};

constexpr bool uses_simple_protocol(KernelFamily family) { return family >= KernelFamily::kSimple; }

/// A bit for each Kind.
using KindSet = std::uint8_t;

constexpr KindSet kind_bit(Kind kind) { return static_cast<KindSet>(1U << static_cast<int>(kind)); }

inline constexpr KindSet kAllKinds = 0xff;
inline constexpr KindSet kUnsplitKinds =
    kind_bit(Kind::kAllReduce) | kind_bit(Kind::kBroadcast) | kind_bit(Kind::kReduce);
inline constexpr KindSet kRingKinds =
    kUnsplitKinds | kind_bit(Kind::kAllGather) | kind_bit(Kind::kReduceScatter);

/// On how many hosts the communicator may be.
enum class HostCount : std::uint8_t { kOne, kSeveral, kAny };

/// Where a reduction is rounded to the element type. With kOnce, it also adds in rank order.
enum class Rounding : std::uint8_t { kOnce, kPerHost, kPerRank };

struct VariantInfo {
  std::string_view name;  ///< in TUTTI_ALGO, tuning files, logs and traces
  KindSet collectives;    ///< a variant with kAllKinds must also work on a single rank
  KernelFamily family;
  CostFunction cost;
  std::string_view suits;  ///< for the manual
  HostCount hosts = HostCount::kOne;
  Rounding rounding = Rounding::kOnce;
  bool connects_all_pairs = false;  ///< across hosts, and not only neighbours in the rings and the tree
};

}  // namespace tutti
