// The planner: a pure function from what all ranks know to a variant, a grid and a piece size. It is
// told nothing local, such as an address or a stream, so all ranks reach the same plan.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "layout/work.hpp"
#include "plan/machine.hpp"

namespace tutti {

struct Plan {
  Variant variant{};
  Grid grid;
  std::uint32_t piece = 0;
  double rank_bytes = 0;     ///< bytes that leave or enter the busiest rank within its host, flags included
  double link_bytes = 0;     ///< of those, to or from one peer
  double network_bytes = 0;  ///< and between hosts
  double microseconds = 0;   ///< predicted, without the launch
  bool tuned = false;        ///< it follows one of the machine's rules
};

/// `bytes` is Work::bytes. Without any, the ranks only compare their calls.
Plan plan_collective(const MachineModel& machine, Kind kind, std::uint64_t bytes);

/// A plan for each variant that can do the job, from the fastest.
std::vector<Plan> list_plans(const MachineModel& machine, Kind kind, std::uint64_t bytes);

/// Why the planner passes over a variant, however fast; empty if it does not.
std::string_view why_excluded(const MachineModel& machine, Variant variant, Kind kind, bool forced = false);

/// That kernel waits for nobody, so it may be larger than the channels allow.
Grid plan_bias(const MachineModel& machine, std::uint64_t bytes);

}  // namespace tutti
