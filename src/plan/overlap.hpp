// Plans collectives that have a block limit, and all-reduces that are followed by a LayerNorm.
#pragma once

#include <optional>

#include "layout/overlap_work.hpp"
#include "plan/operation.hpp"
#include "plan/planner.hpp"

namespace tutti {

/// Like plan_collective(), but respects Collective::max_blocks.
Plan plan_call(const MachineModel& machine, const Collective& call);

struct FusedNormLaunch {
  FusedNorm fused;
  Grid grid;
};

/// Plans one kernel for both `call`, an in-place all-reduce of `norm.sum`, and `norm`. Returns nullopt if
/// they should run as two kernels.
std::optional<FusedNormLaunch> plan_fused_norm(const MachineModel& machine, const Collective& call,
                                               const LayerNorm& norm);

/// The LayerNorm kernel waits for no peer, so its grid may have more blocks than there are channels.
Grid plan_layer_norm(const MachineModel& machine, const LayerNorm& norm);

}  // namespace tutti
