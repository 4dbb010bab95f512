// The planner: a pure function from a collective and the MachineModel to a variant, a grid and a piece size.
// It uses nothing rank-local, such as an address or a stream, so all ranks compute the same plan.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "layout/work.hpp"
#include "plan/machine.hpp"
#include "plan/operation.hpp"

namespace tutti {

/// How a collective runs: its variant and grid, and what the model predicts of it.
struct Plan {
  Variant variant{};
  Grid grid;
  std::uint32_t piece = 0;             ///< the bytes that a block sends to one peer at a time
  std::uint64_t chunks_per_block = 1;  ///< a block works on its chunks one after another
  double rank_bytes = 0;  ///< bytes that leave or enter the busiest rank within its host, LL flags included
  double link_bytes = 0;  ///< the part of rank_bytes that goes to or from one peer
  double network_bytes = 0;  ///< bytes that the busiest rank sends or receives between hosts
  double microseconds = 0;   ///< predicted time, excluding the launch
  bool tuned = false;        ///< the plan comes from one of MachineModel::rules
};

/// `bytes` is Work::bytes. If it is 0, the kernel only checks that the ranks' signatures match.
/// A reduction is planned as a sum of floats.
Plan plan_collective(const MachineModel& machine, Kind kind, std::uint64_t bytes);

/// The same for a call, within its Collective::max_blocks.
Plan plan_collective(const MachineModel& machine, const Collective& call);

/// The layout whose slots and channels `variant` uses.
const StagingLayout& layout_for(const MachineModel& machine, Variant variant);

/// The channels of MachineModel::base_layout that `call` may use.
std::uint32_t channels_for(const MachineModel& machine, const Collective& call);

/// A plan for each variant that can run the collective, fastest first.
std::vector<Plan> list_plans(const MachineModel& machine, Kind kind, std::uint64_t bytes);

/// The chunks that a block should have in a call that moves `link_bytes` through host memory. Reads and
/// writes share the link's time only between a pipeline's first and last rounds, but each round flushes the
/// link.
std::uint64_t pipelined_chunks(std::uint64_t link_bytes);

/// The maximum bytes that a block can send to one peer in one slot.
std::uint32_t largest_piece(const MachineModel& machine, Variant variant, std::uint32_t threads);

/// Why the planner skips `variant` regardless of its speed; empty if the variant is eligible. `forced` means
/// that a setting allows no other variant, or that a tuning rule names this one and it loses no precision.
std::string_view why_excluded(const MachineModel& machine, Variant variant, Kind kind, bool forced = false);

/// Plan::microseconds for a `plan` whose variant, grid and pieces the caller has chosen.
double predict_time(const MachineModel& machine, const Plan& plan, Kind kind, std::uint64_t bytes);

}  // namespace tutti
