// Plans all-reduces that are followed by a LayerNorm.
#pragma once

#include <optional>

#include "layout/overlap_work.hpp"
#include "plan/operation.hpp"
#include "plan/planner.hpp"

namespace tutti {

struct AllReduceNormLaunch {
  AllReduceNorm fused;
  Grid grid;
};

/// Plans one kernel for both `call`, an in-place all-reduce of `norm.sum`, and `norm`. Returns nullopt if
/// they should run as two kernels.
std::optional<AllReduceNormLaunch> plan_all_reduce_norm(const MachineModel& machine, const Collective& call,
                                                        const LayerNorm& norm);

/// The LayerNorm kernel waits for no peer, so its grid may have more blocks than there are channels.
Grid plan_layer_norm(const MachineModel& machine, const LayerNorm& norm);

}  // namespace tutti
