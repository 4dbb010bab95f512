// The calls that most jobs make most of the time. On a GPU they have kernels of their own.
//
// Up to a few MiB a call is timed by the instructions that a lane executes, and most of those allow for some
// number of ranks, alignment or type that the call does not have. So the same algorithms are compiled once
// more for each common number of ranks, with constants in place of what is known. Peers see no difference,
// and each rank chooses for itself.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "layout/device_comm.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

inline constexpr std::array kCommonRanks{2, 4, 8};

/// Returns `make(ranks)`, with one of those as a constant.
template <class Make>
auto for_common_ranks(int ranks, Make make) {
  if (ranks == 2) return make(std::integral_constant<int, 2>{});
  return ranks == 4 ? make(std::integral_constant<int, 4>{}) : make(std::integral_constant<int, 8>{});
}

inline constexpr std::array kCommonElements{Element::kFloat, Element::kHalf, Element::kBfloat16};

constexpr bool is_common(Arithmetic arithmetic) {
  return std::ranges::count(kCommonElements, arithmetic.element) != 0 &&
         (arithmetic.op == Operator::kSum || arithmetic.op == Operator::kWeightedSum) &&
         !arithmetic.weights_differ;
}

/// For a Work, or a call of a Fusion.
template <class Call>
bool is_common(const Call& call) {
  const std::uint64_t unit = family_of(call.variant) == Family::kBulk ? 16 : kPayloadBytes;
  const std::uint64_t bits =
      reinterpret_cast<std::uintptr_t>(call.in) | reinterpret_cast<std::uintptr_t>(call.out) | call.bytes;
  return family_of(call.variant) != Family::kRouted && bits % unit == 0 &&
         (!reduces(call.kind) || is_common(call.arithmetic));
}

inline bool is_common(const Fusion& fusion) {
  return std::all_of(fusion.calls.begin(), fusion.calls.begin() + fusion.count, is_common<Fusion::Call>);
}

/// All that a context with kRanks may take for granted.
template <class Descriptor>
bool is_common(const Endpoint& self, const Descriptor& descriptor, Grid grid) {
  return std::ranges::count(kCommonRanks, self.ranks()) != 0 && self.trace.tally == nullptr &&
         self.inboxes.offsets == nullptr && grid.lanes >= Grid::kTwoWaves && is_common(descriptor);
}

// These change nothing, but tell the compiler what it cannot know of a kernel's arguments.

constexpr Endpoint with_ranks(Endpoint self, int ranks) {
  self.geometry.assume_ranks(ranks);
  return self;
}

constexpr Work as_common(Work work) {
  work.arithmetic.weights_differ = false;
  work.weight_address = nullptr;
  work.terms = 0;
  return work;
}

constexpr Work with_kind(Work work, Kind kind) {
  work.kind = kind;
  return work;
}

constexpr Work as_sum_of(Work work, Element element) {
  work.arithmetic = {.element = element};
  return work;
}

/// Calls `body(work)`, in a copy for each kind.
template <Kind kKind = Kind::kAllReduce, class Body>
TUTTI_DEVICE void with_known_kind(const Work& work, Body body) {
  if constexpr (kKind != Kind::kAllToAll) {
    if (work.kind != kKind)
      return with_known_kind<static_cast<Kind>(static_cast<int>(kKind) + 1)>(work, body);
  }
  body(with_kind(work, kKind));
}

}  // namespace tutti
