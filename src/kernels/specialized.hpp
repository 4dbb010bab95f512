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

#include "algorithms/variants.hpp"
#include "layout/device_comm.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

inline constexpr std::array kSpecializedRanks{2, 4, 8};

/// Returns `make(ranks)`, with one of those as a constant.
template <class Make>
auto with_specialized_ranks(int ranks, Make make) {
  if (ranks == 2) return make(std::integral_constant<int, 2>{});
  return ranks == 4 ? make(std::integral_constant<int, 4>{}) : make(std::integral_constant<int, 8>{});
}

inline constexpr std::array kSpecializedElements{Element::kFloat, Element::kHalf, Element::kBfloat16};

constexpr bool can_specialize(Arithmetic arithmetic) {
  return std::ranges::count(kSpecializedElements, arithmetic.element) != 0 &&
         (arithmetic.op == Operator::kSum || arithmetic.op == Operator::kWeightedSum) &&
         !arithmetic.weights_differ;
}

/// For a Work, or a call of a Fusion.
template <class Call>
bool can_specialize(const Call& call) {
  const std::uint64_t unit = family_of(call.variant) == KernelFamily::kSimple ? 16 : kPayloadBytes;
  const std::uint64_t bits =
      reinterpret_cast<std::uintptr_t>(call.in) | reinterpret_cast<std::uintptr_t>(call.out) | call.bytes;
  return family_of(call.variant) != KernelFamily::kRouted && bits % unit == 0 &&
         (!reduces(call.kind) || can_specialize(call.arithmetic));
}

inline bool can_specialize(const Fusion& fusion) {
  return std::all_of(fusion.calls.begin(), fusion.calls.begin() + fusion.count, can_specialize<Fusion::Call>);
}

/// All that a context with kRanks may take for granted.
template <class Descriptor>
bool can_specialize(const DeviceComm& comm, const Descriptor& descriptor, Grid grid) {
  return std::ranges::count(kSpecializedRanks, comm.ranks()) != 0 && comm.trace.totals == nullptr &&
         comm.inboxes.offsets == nullptr && grid.threads >= Grid::kTwoWaves && can_specialize(descriptor);
}

// These change nothing, but tell the compiler what it cannot know of a kernel's arguments.

constexpr DeviceComm with_ranks(DeviceComm comm, int ranks) {
  comm.layout.assume_ranks(ranks);
  return comm;
}

constexpr Work as_specialized(Work work) {
  work.arithmetic.weights_differ = false;
  work.weight_address = nullptr;
  work.fusion_hash = 0;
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
