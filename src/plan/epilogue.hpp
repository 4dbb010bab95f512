// Plans an epilogue: in the all-reduce's kernel, or in one of its own.
#pragma once

#include <optional>

#include "layout/epilogue.hpp"
#include "plan/operation.hpp"
#include "plan/planner.hpp"

namespace tutti {

struct AllReduceNormLaunch {
  AllReduceNorm fused;
  Grid grid;
};

/// Plans one kernel for both `call`, an in-place all-reduce of `norm.sum`, and `norm`. Returns nullopt if
/// they should run as two kernels. One kernel replaces only direct variants, whose sums have the same bits.
std::optional<AllReduceNormLaunch> plan_all_reduce_norm(const MachineModel& machine, const Collective& call,
                                                        const Epilogue& norm);

/// An epilogue's own kernel waits for no peer, so its grid may have more blocks than there are channels.
Grid plan_epilogue(const MachineModel& machine, const Epilogue& epilogue);

}  // namespace tutti
