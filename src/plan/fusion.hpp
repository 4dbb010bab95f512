// Plans the fusion of a group's small collectives into one launch.
#pragma once

#include <optional>
#include <span>

#include "layout/work.hpp"
#include "plan/machine.hpp"
#include "plan/operation.hpp"

namespace tutti {

struct FusionLaunch {
  Fusion fusion;
  Grid grid;
};

/// Fuses the longest possible prefix of `calls`; returns nullopt if that is shorter than two. A fused call
/// must be one that would run as a small one-shot on its own, or across hosts as one small chunk. It must not
/// touch a buffer that an earlier call writes, nor write a buffer that an earlier call reads. Ranks may reach
/// different results.
std::optional<FusionLaunch> plan_fusion(const MachineModel& machine, int rank,
                                        std::span<const Collective* const> calls);

}  // namespace tutti
