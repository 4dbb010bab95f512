#include "plan/epilogue.hpp"

#include <algorithm>

#include "algorithms/variants.hpp"
#include "plan/lowering.hpp"
#include "plan/signature.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

struct NormPlan {
  Plan plan;
  std::uint32_t rows;  ///< as in AllReduceNorm
};

/// Divides `rows` evenly among the blocks, which take at most `max_rows` at a time. Plan::piece is left to
/// the caller.
NormPlan share_rows(const MachineModel& machine, const Collective& call, Variant variant, std::uint64_t rows,
                    std::uint64_t max_rows) {
  const std::uint64_t channels = channels_for(machine, call);
  const std::uint64_t in_series = ceil_div(rows, channels * max_rows);
  const std::uint64_t at_a_time = ceil_div(rows, channels * in_series);
  const auto blocks = static_cast<std::uint32_t>(std::min(channels, ceil_div(rows, at_a_time)));
  return {{.variant = variant, .grid = {blocks, machine.max_block_threads}, .chunks_per_block = in_series},
          static_cast<std::uint32_t>(at_a_time)};
}

/// `plain` is the plan of the all-reduce alone.
std::optional<NormPlan> plan_layer_norm(const MachineModel& machine, const Collective& call,
                                        const Plan& plain, const Epilogue& norm) {
  const StagingLayout& layout = machine.base_layout;
  const std::uint64_t max_rows = layout.slots().simple / norm.row_bytes;
  if (family_of(plain.variant) != KernelFamily::kSimple || max_rows == 0) return std::nullopt;
  NormPlan shared =
      share_rows(machine, call, Variant::kTwoShotBulk, ceil_div(norm.rows, layout.ranks()), max_rows);
  shared.plan.piece = shared.rows * norm.row_bytes;
  return shared;
}

/// Nothing if a row is longer than a chunk of that protocol.
std::optional<NormPlan> plan_chunks(const MachineModel& machine, const Collective& call, const Epilogue& norm,
                                    bool simple) {
  const StagingLayout& layout = machine.base_layout;
  const bool one_shot = layout.ranks() == 2;
  const auto slices = static_cast<std::uint32_t>(one_shot && simple ? 1 : layout.ranks());
  const std::uint64_t max_rows =
      slices * (simple ? layout.slots().simple : layout.slots().ll) / norm.row_bytes;
  if (max_rows == 0) return std::nullopt;

  using enum Variant;
  const Variant with_ll = one_shot ? kOneShotPacket : kTwoShotPacket;
  const Variant with_simple = one_shot ? kOneShotBulk : kTwoShotBulk;
  NormPlan shared = share_rows(machine, call, simple ? with_simple : with_ll, norm.rows, max_rows);
  shared.plan.piece = round_up(ceil_div(shared.rows * norm.row_bytes, slices), kCacheLineBytes);
  return shared;
}

/// Whole rows often take fewer blocks than the all-reduce alone, so the other protocol may be the faster. It
/// is taken unless a setting or a tuning file has chosen.
std::optional<NormPlan> plan_rms_norm(const MachineModel& machine, const Collective& call, const Plan& plain,
                                      const Epilogue& norm) {
  const KernelFamily family = family_of(plain.variant);
  const std::uint32_t threads = machine.max_block_threads;
  if (family == KernelFamily::kRouted || (threads > 1 && !norm.fits_registers(threads))) return std::nullopt;
  const std::optional<NormPlan> same = plan_chunks(machine, call, norm, family == KernelFamily::kSimple);
  const std::optional<NormPlan> other = plan_chunks(machine, call, norm, family != KernelFamily::kSimple);
  if (!same || !other || plain.tuned || !machine.choice.preferred[index_of(other->plan.variant)]) return same;
  const auto time = [&](const NormPlan& one) {
    return predict_time(machine, one.plan, call.kind, call.bytes());
  };
  return time(*other) < time(*same) ? other : same;
}

}  // namespace

std::optional<AllReduceNormLaunch> plan_all_reduce_norm(const MachineModel& machine, const Collective& call,
                                                        const Epilogue& norm) {
  if (machine.base_layout.ranks() == 1 || !can_sign_norm(call.count, norm.row_bytes)) return std::nullopt;
  const Plan plain = plan_collective(machine, call);
  const std::optional<NormPlan> chosen = norm.kind == EpilogueKind::kLayerNorm
                                             ? plan_layer_norm(machine, call, plain, norm)
                                             : plan_rms_norm(machine, call, plain, norm);
  if (!chosen) return std::nullopt;
  Work work = lower(machine, call, chosen->plan);
  work.out = norm.out;
  work.signature = with_norm(work.signature, norm.kind, norm.row_bytes);
  return AllReduceNormLaunch{{work, norm, chosen->rows}, chosen->plan.grid};
}

Grid plan_epilogue(const MachineModel& machine, const Epilogue& epilogue) {
  const std::uint32_t threads = machine.max_block_threads;
  const std::uint32_t rows_at_once = epilogue.kind == EpilogueKind::kBias
                                         ? threads * kLlWordBytes
                                         : threads / epilogue.threads_per_row(threads);
  return {static_cast<std::uint32_t>(std::min<std::uint64_t>(ceil_div(epilogue.rows, rows_at_once), 1024)),
          threads};
}

}  // namespace tutti
