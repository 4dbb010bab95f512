#include "plan/overlap.hpp"

#include <algorithm>

#include "algorithms/variants.hpp"
#include "plan/lowering.hpp"
#include "plan/signature.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

std::uint32_t channels_for(const MachineModel& machine, const Collective& call) {
  return call.max_blocks != 0 ? std::min(call.max_blocks, machine.layout.channels())
                              : machine.layout.channels();
}

/// The fused kernel writes to all peers with the Simple protocol, so it replaces only variants that do too.
bool exchanges_in_simple_with_all(const Plan& plan) {
  return plan.variant == Variant::kOneShotBulk || plan.variant == Variant::kTwoShotBulk;
}

}  // namespace

Plan plan_call(const MachineModel& machine, const Collective& call) {
  if (call.max_blocks == 0) return plan_collective(machine, call.kind, call.bytes());
  MachineModel limited = machine;
  limited.layout = StagingLayout(machine.layout.ranks(), channels_for(machine, call), machine.layout.slots());
  if (limited.fabric) {
    StagingLayout& wide = limited.fabric->local_layout;
    wide = StagingLayout(wide.ranks(), std::min(call.max_blocks, wide.channels()), wide.slots());
  }
  return plan_collective(limited, call.kind, call.bytes());
}

std::optional<FusedNormLaunch> plan_fused_norm(const MachineModel& machine, const Collective& call,
                                               const LayerNorm& norm) {
  const auto ranks = static_cast<std::uint64_t>(machine.layout.ranks());
  const std::uint64_t max_piece_rows = machine.layout.slots().simple / norm.row_bytes;
  if (ranks == 1 || max_piece_rows == 0 || norm.row_bytes % kNormRowUnit != 0) return std::nullopt;
  if ((call.count + 1) >> kNormCountBits != 0) return std::nullopt;
  if (!exchanges_in_simple_with_all(plan_call(machine, call))) return std::nullopt;

  const std::uint64_t slice = ceil_div(norm.bytes / norm.row_bytes, ranks);
  const std::uint64_t blocks = channels_for(machine, call);
  const std::uint64_t piece = ceil_div(slice, blocks * ceil_div(slice, blocks * max_piece_rows));
  const Plan plan{
      .variant = Variant::kTwoShotBulk,
      .grid = {static_cast<std::uint32_t>(std::min(blocks, ceil_div(slice, piece))), machine.threads},
      .piece = static_cast<std::uint32_t>(piece * norm.row_bytes)};
  Work work = lower(machine, call, plan);
  work.out = norm.out;
  work.signature = with_norm(work.signature, norm.row_bytes);
  return FusedNormLaunch{{work, norm}, plan.grid};
}

Grid plan_layer_norm(const MachineModel& machine, const LayerNorm& norm) {
  const std::uint32_t groups = machine.threads / norm.threads_per_row(machine.threads);
  const std::uint64_t blocks = ceil_div(norm.bytes / norm.row_bytes, groups);
  return {static_cast<std::uint32_t>(std::min<std::uint64_t>(blocks, 512)), machine.threads};
}

}  // namespace tutti
