// Planning the small collectives that one rank has grouped.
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

/// Fuses as many of the first calls as it can, if that is two or more. Each must be a small one-shot
/// when it is alone, and touch no buffer that an earlier one writes, nor write one that an earlier one reads.
/// Ranks need not come to the same answer.
std::optional<FusionLaunch> plan_fusion(const MachineModel& machine, int rank,
                                        std::span<const Collective* const> calls);

}  // namespace tutti
