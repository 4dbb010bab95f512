// The planner: a pure function from what all ranks know to a variant, a grid and a piece size. It is
// told nothing local, such as an address or a stream, so all ranks reach the same plan.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "layout/work.hpp"
#include "plan/machine.hpp"

namespace tutti {

inline constexpr std::array<std::string_view, kVariantCount> kVariantNames{
    "one-shot-word",   "one-shot-packet",
    "two-shot-packet", "one-shot-bulk",
    "two-shot-bulk",   "ring",
    "hierarchical",    "tree",
    "all-pairs"};

constexpr std::string_view name_of(Variant variant) {
  return kVariantNames.at(static_cast<std::size_t>(variant));
}

struct Plan {
  Variant variant = Variant::kOneShotPacket;
  Grid grid;
  std::uint32_t piece = 0;
  double sent = 0;          ///< bytes that leave or enter the busiest rank within its host, flags included
  double between_two = 0;   ///< of those, to or from one peer
  double across = 0;        ///< and between hosts
  double microseconds = 0;  ///< predicted, without the launch
  bool tuned = false;       ///< it follows one of the machine's rules
};

/// Whether `variant` can carry out `kind` among `ranks` ranks on `hosts` hosts.
constexpr bool implements(Variant variant, Kind kind, int ranks, int hosts = 1) {
  if (variant != Variant::kRing && (family_of(variant) == KernelFamily::kRouted) != (hosts > 1)) return false;
  switch (variant) {
    case Variant::kOneShotWord:
      return ranks > 1 && kind == Kind::kAllReduce;
    case Variant::kOneShotPacket:
    case Variant::kOneShotBulk:
    case Variant::kAllPairs:
      return true;
    case Variant::kTwoShotPacket:
    case Variant::kTwoShotBulk:
    case Variant::kTree:
      return ranks > 1 && !is_split(kind);
    case Variant::kRing:
    case Variant::kHierarchical:
      break;
  }
  return ranks > 1 && kind != Kind::kGather && kind != Kind::kScatter && kind != Kind::kAllToAll;
}

/// `bytes` is Work::bytes. Without any, the ranks only compare their calls.
Plan plan_collective(const MachineModel& machine, Kind kind, std::uint64_t bytes);

/// A plan for each variant that can do the job, from the fastest.
std::vector<Plan> list_plans(const MachineModel& machine, Kind kind, std::uint64_t bytes);

/// Why the planner passes over a variant, however fast; empty if it does not.
std::string_view why_excluded(const MachineModel& machine, Variant variant, Kind kind, bool forced = false);

/// That kernel waits for nobody, so it may be larger than the channels allow.
Grid plan_bias(const MachineModel& machine, std::uint64_t bytes);

}  // namespace tutti
