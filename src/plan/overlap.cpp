#include "plan/overlap.hpp"

#include <algorithm>

#include "algorithms/variants.hpp"
#include "plan/lowering.hpp"
#include "plan/signature.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

/// The fused kernel writes to all peers with the Simple protocol, so it replaces only variants that do too.
bool exchanges_in_simple_with_all(const Plan& plan) {
  return plan.variant == Variant::kOneShotBulk || plan.variant == Variant::kTwoShotBulk;
}

}  // namespace

std::optional<AllReduceNormLaunch> plan_all_reduce_norm(const MachineModel& machine, const Collective& call,
                                                        const LayerNorm& norm) {
  const auto ranks = static_cast<std::uint64_t>(machine.all_pairs_layout.ranks());
  const std::uint64_t max_piece_rows = machine.all_pairs_layout.slots().simple / norm.row_bytes;
  if (ranks == 1 || max_piece_rows == 0 || norm.row_bytes % kNormRowUnit != 0) return std::nullopt;
  if ((call.count + 1) >> kNormCountBits != 0) return std::nullopt;
  if (!exchanges_in_simple_with_all(plan_collective(machine, call))) return std::nullopt;

  const std::uint64_t slice = ceil_div(norm.bytes / norm.row_bytes, ranks);
  const std::uint64_t blocks = channels_for(machine, call);
  const std::uint64_t piece = ceil_div(slice, blocks * ceil_div(slice, blocks * max_piece_rows));
  const Plan plan{.variant = Variant::kTwoShotBulk,
                  .grid = {static_cast<std::uint32_t>(std::min(blocks, ceil_div(slice, piece))),
                           machine.max_block_threads},
                  .piece = static_cast<std::uint32_t>(piece * norm.row_bytes)};
  Work work = lower(machine, call, plan);
  work.out = norm.out;
  work.signature = with_norm(work.signature, norm.row_bytes);
  return AllReduceNormLaunch{{work, norm}, plan.grid};
}

Grid plan_layer_norm(const MachineModel& machine, const LayerNorm& norm) {
  const std::uint32_t thread_groups =
      machine.max_block_threads / norm.threads_per_row(machine.max_block_threads);
  const std::uint64_t blocks = ceil_div(norm.bytes / norm.row_bytes, thread_groups);
  return {static_cast<std::uint32_t>(std::min<std::uint64_t>(blocks, 512)), machine.max_block_threads};
}

}  // namespace tutti
