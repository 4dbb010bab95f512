#include "plan/planner.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "algorithms/variants.hpp"
#include "layout/quantized_work.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

/// All that a plan depends on in a call.
struct CallShape {
  Kind kind;
  std::uint64_t bytes;
  bool depends_on_order = reduces(kind);  ///< as in Collective
};

/// Indexed by KernelFamily: with fewer bytes for each thread, another block does not pay off.
constexpr std::array<std::uint32_t, 5> kMinBytesPerThread{2, 4, 8, 16, 16};

/// How a call's bytes are divided among blocks. The fields are those of Plan.
struct GridAndPiece {
  Grid grid;
  std::uint32_t piece;
  std::uint64_t chunks_per_block;
};

/// Whether a piece fills a sender's input slot and its result slot, which halves the rounds. Only the slots
/// to or from the root are in use, so they still fit the cache. A reduction must not: its bounce buffer would
/// then overwrite the mailbox of algorithms/epilogue/word_norm.hpp.
bool fills_both_slots(Variant variant, Kind kind) {
  return variant == Variant::kOneShotBulk && has_root(kind) && !reduces(kind);
}

/// Divides `bytes_per_peer` evenly among blocks and their chunks. The block count comes from
/// `tuned_grid` if that is set; otherwise blocks are added while each still gets about `min_piece` bytes.
/// Each block gets `min_chunks` chunks or more, if they are that large too.
GridAndPiece divide_among_blocks(const MachineModel& machine, Variant variant, Kind kind,
                                 std::uint64_t bytes_per_peer, std::uint64_t min_chunks,
                                 std::optional<Grid> tuned_grid) {
  const KernelFamily family = family_of(variant);
  const bool simple = uses_simple_protocol(family);
  const bool ll = uses_ll_protocol(family);
  const auto peers = static_cast<std::uint32_t>(std::max(machine.base_layout.ranks() - 1, 1));
  // A block's threads are split among the peers, except in the word kernel, where each sends to all.
  const std::uint32_t peers_sharing_threads = family == KernelFamily::kWord ? 1 : std::bit_ceil(peers);
  const std::uint32_t threads = std::min(
      tuned_grid ? std::max(tuned_grid->threads, ll ? 1 : Grid::kWarpSize) : machine.max_block_threads,
      machine.max_block_threads);
  const std::uint32_t max_piece =
      largest_piece(machine, variant, threads) * (fills_both_slots(variant, kind) ? 2 : 1);
  const std::uint32_t per_thread = kMinBytesPerThread.at(static_cast<std::size_t>(family));
  const std::uint32_t min_piece =
      std::min(machine.fabric ? kMinNetPieceBytes
                              : std::max(threads * per_thread / peers_sharing_threads, kCacheLineBytes),
               max_piece);

  const std::uint64_t wanted_blocks = tuned_grid ? tuned_grid->blocks : ceil_div(bytes_per_peer, min_piece);
  const std::uint64_t blocks =
      std::min<std::uint64_t>(wanted_blocks, layout_for(machine, variant).channels());
  const std::uint64_t chunks_per_block =
      std::max(ceil_div(bytes_per_peer, blocks * max_piece),
               std::min(min_chunks, bytes_per_peer / (blocks * min_piece)));
  const std::uint64_t piece =
      round_up(ceil_div(bytes_per_peer, blocks * chunks_per_block), ll ? kLlWordBytes : kCacheLineBytes);
  // LL and Lamport need a thread for each line and as many again for round headers. More threads would be
  // idle and cost time.
  const std::uint64_t useful_threads = std::bit_ceil(
      std::max<std::uint64_t>(2 * piece / (ll ? kLlWordBytes : kLamportLineBytes), Grid::kTwoWaves));
  return {.grid = {static_cast<std::uint32_t>(std::min(blocks, ceil_div(bytes_per_peer, piece))),
                   simple || tuned_grid
                       ? threads
                       : static_cast<std::uint32_t>(std::min<std::uint64_t>(useful_threads, threads))},
          .piece = static_cast<std::uint32_t>(piece),
          .chunks_per_block = chunks_per_block};
}

/// In LL, half of the bytes on a link are flags. Lamport's clearing crosses a link if staging is on the host.
double bytes_on_link(const MachineModel& machine, KernelFamily family, double payload) {
  const bool clears_over_link =
      family == KernelFamily::kLamport && machine.interconnect == Interconnect::kHostStaged;
  return uses_ll_protocol(family) || clears_over_link ? 2 * payload : payload;
}

/// The payload that one block reads and writes in a microsecond.
double block_rate(const LinkModel& links, KernelFamily family) {
  if (family == KernelFamily::kLamport) return links.lamport_rate;
  return uses_ll_protocol(family) ? links.ll_rate : links.simple_rate;
}

/// In microseconds.
double predict_time(const MachineModel& machine, const VariantCost& cost, KernelFamily family,
                    const GridAndPiece& division, CallShape shape) {
  const bool simple = uses_simple_protocol(family);
  const auto bytes = static_cast<double>(shape.bytes);
  const LinkModel& links = machine.link_model;
  const auto chunks_per_block = static_cast<double>(division.chunks_per_block);
  double latency_time = (cost.steps * chunks_per_block + cost.startup_steps) *
                        (simple ? links.simple_latency : links.ll_latency);
  // Lamport has a fence between rounds.
  if (family == KernelFamily::kLamport) latency_time += (chunks_per_block - 1) * links.simple_latency;

  double link_bytes =
      bytes_on_link(machine, family, bytes) * (links.rate_is_shared ? cost.rank_bytes : cost.link_bytes);
  // With host staging, a rank both writes and reads over its link. While the pipeline fills and drains, one
  // direction is idle, which costs one extra piece for each block.
  if (machine.interconnect == Interconnect::kHostStaged && cost.is_pipelined && division.chunks_per_block > 1)
    link_bytes += static_cast<double>(division.grid.blocks) * division.piece;
  const double link_rate = cost.uses_ring_links && links.ring_rate > 0 ? links.ring_rate : links.link_rate;
  const double memory_rate = division.grid.blocks * block_rate(links, family);
  const double transfer_time = std::max(link_bytes / link_rate, bytes * cost.memory_bytes / memory_rate);
  if (!machine.fabric) return latency_time + transfer_time;

  // Pieces are stored and then forwarded. While one block waits for its piece, other blocks use the links.
  const FabricSpeed fabric =
      shape.depends_on_order ? machine.fabric->nominal_speed : machine.fabric->measured_speed;
  const VariantCost::Network& network = cost.network;
  const double step_time = fabric.latency + network.fan_out * division.piece / fabric.rate;
  return network.startup_steps * step_time +
         std::max(latency_time + transfer_time + network.steps * chunks_per_block * step_time,
                  bytes * network.bytes / fabric.rate);
}

VariantCost cost_of(const MachineModel& machine, Variant variant, Kind kind) {
  const Placement& placement = machine.placement;
  return info_of(variant).cost(
      kind, {placement.ranks(), placement.hosts(), placement.min_local_ranks(), placement.max_local_ranks()});
}

/// Empty if `variant` cannot run the call.
std::optional<Plan> plan_variant(const MachineModel& machine, Variant variant, CallShape shape,
                                 std::optional<Grid> tuned_grid = std::nullopt) {
  const Kind kind = shape.kind;
  const std::uint64_t bytes = shape.bytes;
  const Placement& placement = machine.placement;
  if (!implements(variant, kind, machine.base_layout.ranks(), placement.hosts())) return std::nullopt;
  const VariantInfo& info = info_of(variant);
  const VariantCost cost = cost_of(machine, variant, kind);
  const bool is_pipelined_through_host =
      machine.interconnect == Interconnect::kHostStaged && info.family == KernelFamily::kSimple;
  const auto sent_and_received = static_cast<std::uint64_t>(2 * cost.rank_bytes * static_cast<double>(bytes));
  const GridAndPiece division =
      divide_among_blocks(machine, variant, kind, ceil_div(bytes, cost.pieces_per_chunk),
                          is_pipelined_through_host ? pipelined_chunks(sent_and_received) : 0, tuned_grid);
  if (info.family == KernelFamily::kWord && division.chunks_per_block > 1) return std::nullopt;

  const double on_link = bytes_on_link(machine, info.family, static_cast<double>(bytes));
  return Plan{.variant = variant,
              .grid = division.grid,
              .piece = division.piece,
              .chunks_per_block = division.chunks_per_block,
              .rank_bytes = on_link * cost.rank_bytes,
              .link_bytes = on_link * cost.link_bytes,
              .network_bytes = on_link * cost.network.bytes,
              .microseconds = predict_time(machine, cost, info.family, division, shape),
              .tuned = tuned_grid.has_value()};
}

/// Whether the planner may take both Lamport variants for `kind`.
bool has_lamport(const MachineModel& machine, Kind kind) {
  const auto may_take = [&](Variant variant) {
    return machine.choice.preferred[index_of(variant)] &&
           implements(variant, kind, machine.base_layout.ranks());
  };
  return machine.has_staging_on_gpus() && may_take(Variant::kOneShotLamport) &&
         may_take(Variant::kTwoShotLamport);
}

/// Whether `variant` is `allowed` and not excluded. `forced` is as for why_excluded().
bool may_choose(const MachineModel& machine, VariantSet allowed, Variant variant, Kind kind, bool forced) {
  return allowed[index_of(variant)] && why_excluded(machine, variant, kind, forced).empty();
}

std::optional<Plan> plan_from_tuning_rules(const MachineModel& machine, CallShape shape) {
  const auto rule = std::ranges::find_if(machine.rules, [&](const TuningRule& one) {
    return one.kind == shape.kind && one.min_bytes <= shape.bytes && shape.bytes <= one.max_bytes;
  });
  if (rule == machine.rules.end()) return std::nullopt;
  const VariantSet allowed = machine.choice.preferred;
  // Only a setting can force a variant that is less precise (Rounding::kPerRank). A rule forces any other.
  const bool forced = allowed.count() == 1 || info_of(rule->variant).rounding != Rounding::kPerRank;
  if (!may_choose(machine, allowed, rule->variant, shape.kind, forced)) return std::nullopt;
  return plan_variant(machine, rule->variant, shape, rule->grid);
}

std::optional<Plan> fastest_plan(const MachineModel& machine, VariantSet allowed, CallShape shape) {
  const bool forced = allowed.count() == 1;
  std::optional<Plan> best;
  for (const Variant variant : kVariants) {
    if (!may_choose(machine, allowed, variant, shape.kind, forced)) continue;
    const std::optional<Plan> plan = plan_variant(machine, variant, shape);
    if (plan && (!best || plan->microseconds < best->microseconds)) best = plan;
  }
  return best;
}

/// For a call without data, whose ranks only compare signatures. The routed kernel does that first, and then
/// finds nothing to send. kRing selects that kernel for any number of hosts.
Plan signature_check_plan(const MachineModel& machine) {
  return {.variant = Variant::kRing,
          .grid = {1, std::min(machine.max_block_threads, Grid::kTwoWaves)},
          .piece = kCacheLineBytes,
          .microseconds = machine.link_model.simple_latency};
}

Plan choose_plan(const MachineModel& machine, CallShape shape) {
  if (shape.bytes == 0) return signature_check_plan(machine);
  const VariantChoice& choice = machine.choice;
  if (const auto plan = plan_from_tuning_rules(machine, shape)) return *plan;
  if (const auto plan = fastest_plan(machine, choice.preferred, shape)) return *plan;
  // Try the fallback set if the ranks are on one host, or if the settings prefer a variant that spans hosts.
  // Otherwise they prefer one-host variants, which sum in rank order, as only all-pairs does across hosts.
  const auto is_wanted_across_hosts = [&](Variant variant) {
    return choice.preferred[index_of(variant)] && info_of(variant).hosts != HostCount::kOne;
  };
  if (!machine.fabric || std::ranges::any_of(kVariants, is_wanted_across_hosts)) {
    if (const auto plan = fastest_plan(machine, choice.fallback, shape)) return *plan;
  }
  return plan_variant(machine, Variant::kAllPairs, shape).value_or(Plan{});
}

/// Across hosts a quantized sum is a plain one, whose partial sums may be narrowed to bfloat16 on each host.
/// True if those errors, of up to 1/256 each, could exceed the bound in docs/quantization.md. The call then
/// takes all-pairs, which makes no partial sums.
bool needs_fp32_throughout(const MachineModel& machine, const Collective& call) {
  const Quantization quantization{.bits = quantized_bits(call.reduction.op)};
  return quantization.bits != 0 && call.type == ncclBfloat16 && call.count != 0 &&
         (machine.placement.hosts() - 1) * quantization.levels() > 256;
}

}  // namespace

std::uint64_t pipelined_chunks(std::uint64_t link_bytes) {
  constexpr std::uint64_t kBytesPerRound = std::uint64_t{512} * kKiB;
  constexpr std::uint64_t kMaxChunks = 16;
  return std::min(link_bytes / kBytesPerRound, kMaxChunks);
}

const StagingLayout& layout_for(const MachineModel& machine, Variant variant) {
  return info_of(variant).connects_all_pairs ? machine.base_layout : machine.neighbour_layout();
}

std::string_view why_excluded(const MachineModel& machine, Variant variant, Kind kind, bool forced) {
  const VariantInfo& info = info_of(variant);
  if (info.connects_all_pairs) return forced ? "" : "it connects every two ranks";
  if (variant == Variant::kDoubleTree && machine.placement.hosts() == 2 && !forced)
    return "on two hosts its trees are the hierarchical variant's rings";
  if (!forced && info.family == KernelFamily::kLamport && !machine.has_staging_on_gpus())
    return "clearing its slots is slow in host memory";
  if (!forced && has_lamport(machine, kind)) {
    if (info.family == KernelFamily::kLl) return "Lamport sends half as many bytes";
    if (variant == Variant::kOneShotBulk && machine.base_layout.ranks() > 2)
      return "Lamport needs no fence, and two-shot sends fewer bytes";
  }
  if (info.rounding == Rounding::kOnce || !reduces(kind)) return {};
  if (machine.choice.reproducible) return "it does not add in rank order";
  return info.rounding == Rounding::kPerRank && !forced ? "it rounds at every rank" : "";
}

Plan plan_collective(const MachineModel& machine, Kind kind, std::uint64_t bytes) {
  return choose_plan(machine, {kind, bytes});
}

std::uint32_t largest_piece(const MachineModel& machine, Variant variant, std::uint32_t threads) {
  const StagingLayout::Slots slots = layout_for(machine, variant).slots();
  switch (family_of(variant)) {
    case KernelFamily::kWord:  // half of the threads move data; the other half exchange round headers
      return std::min(slots.ll, std::max(threads / 2, 1U) * kLlWordBytes);
    case KernelFamily::kLl:
      return slots.ll;
    case KernelFamily::kLamport:
      return layout_for(machine, variant).lamport_bytes();
    case KernelFamily::kSimple:
      return slots.simple;
    case KernelFamily::kRouted:
      break;
  }
  return slots.fifo;
}

std::uint32_t channels_for(const MachineModel& machine, const Collective& call) {
  const std::uint32_t channels = machine.base_layout.channels();
  return call.max_blocks != 0 ? std::min(call.max_blocks, channels) : channels;
}

Plan plan_collective(const MachineModel& machine, const Collective& call) {
  const CallShape shape{call.kind, call.bytes(), call.depends_on_order()};
  if (needs_fp32_throughout(machine, call))
    return plan_variant(machine, Variant::kAllPairs, shape).value_or(Plan{});
  if (call.max_blocks == 0) return choose_plan(machine, shape);
  MachineModel limited = machine;
  limited.base_layout =
      StagingLayout(machine.base_layout.ranks(), channels_for(machine, call), machine.base_layout.slots());
  if (limited.fabric) {
    StagingLayout& wide = limited.fabric->neighbour_layout;
    wide = StagingLayout(wide.ranks(), std::min(call.max_blocks, wide.channels()), wide.slots());
  }
  return choose_plan(limited, shape);
}

std::vector<Plan> list_plans(const MachineModel& machine, Kind kind, std::uint64_t bytes) {
  std::vector<Plan> plans;
  for (const Variant variant : kVariants) {
    if (const auto plan = plan_variant(machine, variant, {kind, bytes})) plans.push_back(*plan);
  }
  std::ranges::sort(plans, {}, [](const Plan& plan) { return std::pair(plan.microseconds, plan.variant); });
  return plans;
}

double predict_time(const MachineModel& machine, const Plan& plan, Kind kind, std::uint64_t bytes) {
  return predict_time(machine, cost_of(machine, plan.variant, kind), family_of(plan.variant),
                      {plan.grid, plan.piece, plan.chunks_per_block}, {kind, bytes});
}

}  // namespace tutti
