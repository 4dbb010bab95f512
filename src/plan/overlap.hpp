// Plans for collectives that leave room for other work, and for those that end in a LayerNorm.
#pragma once

#include <optional>

#include "layout/overlap_work.hpp"
#include "plan/operation.hpp"
#include "plan/planner.hpp"

namespace tutti {

/// Keeps to the call's `most_blocks`.
Plan plan_call(const MachineModel& machine, const Collective& call);

struct FusedNormLaunch {
  FusedNorm fused;
  Grid grid;
};

/// For `call`, which sums `norm.sum` in place, and `norm` as one kernel. Nothing if they should be two.
std::optional<FusedNormLaunch> plan_fused_norm(const MachineModel& machine, const Collective& call,
                                               const LayerNorm& norm);

/// That kernel waits for nobody, so it may be larger than the channels allow.
Grid plan_layer_norm(const MachineModel& machine, const LayerNorm& norm);

}  // namespace tutti
