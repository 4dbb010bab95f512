#include "plan/fusion.hpp"

#include <algorithm>
#include <bit>

#include "algorithms/fused/fused_routed.hpp"
#include "algorithms/variants.hpp"
#include "plan/make_work.hpp"
#include "plan/quantized.hpp"
#include "plan/signature.hpp"
#include "support/math.hpp"
#include "support/spans.hpp"

namespace tutti {
namespace {

class AddressRangeSet {
 public:
  [[nodiscard]] bool overlaps(AddressRange range) const {
    return bounds_.overlaps(range) && std::any_of(ranges_.begin(), ranges_.begin() + count_,
                                                  [&](AddressRange one) { return one.overlaps(range); });
  }

  void add(AddressRange range) {
    ranges_.at(count_++) = range;
    bounds_ = {std::min(bounds_.begin, range.begin), std::max(bounds_.end, range.end)};
  }

 private:
  std::array<AddressRange, Fusion::kCapacity> ranges_;
  std::size_t count_ = 0;
  AddressRange bounds_;  ///< covers all ranges; avoids the search when buffers come in address order
};

AddressRange address_range_of(bool exists, const std::byte* buffer, std::uint64_t bytes) {
  return exists ? AddressRange::of(buffer, bytes) : AddressRange{};
}

/// True on CPUs, where a block is one thread and fusion uses the Simple protocol.
bool fuses_with_simple(const MachineModel& machine) { return machine.max_block_threads == 1; }

bool is_small_one_shot(const MachineModel& machine, std::uint64_t bytes, const Plan& plan) {
  const bool uses_ll = plan.variant == Variant::kOneShotWord || plan.variant == Variant::kOneShotPacket;
  if (!fuses_with_simple(machine)) return uses_ll && bytes <= std::uint64_t{plan.grid.blocks} * plan.piece;
  return (uses_ll || plan.variant == Variant::kOneShotBulk) &&
         bytes <= std::min(machine.base_layout.slots().simple, 4 * kKiB);
}

/// Whether a call across hosts is a single small chunk.
bool is_small_routed(const Work& work, const Plan& plan) {
  constexpr std::uint64_t kMaxBytes = 8 * kKiB;  // a fusion moves words, which is slower than packs
  return work.bytes != 0 && work.bytes <= kMaxBytes && plan.grid.blocks == 1 && plan.chunks_per_block == 1 &&
         work.piece == plan.piece;
}

/// Whether two calls of one chunk each have hops with the same peers, and the same empty hops.
bool have_same_hops(const Work& a, const Work& b) {
  return a.variant == b.variant && a.kind == b.kind && a.root == b.root &&
         ceil_div(a.bytes, a.piece) == ceil_div(b.bytes, b.piece);
}

/// Sets Fusion::starts, the hash and the grid for a fusion across hosts.
void bundle_calls(const MachineModel& machine, FusionLaunch& launch) {
  Fusion& fusion = launch.fusion;
  fusion.starts = {};
  for (int index = 2; index < fusion.count; ++index) {
    const Work previous = routed_work_of(fusion.calls.at(index - 1));
    const Work work = routed_work_of(fusion.calls.at(index));
    const std::uint32_t start = fusion.starts.at(index - 1) + fused_slot_bytes(previous);
    const bool fits = start + fused_slot_bytes(work) <= layout_for(machine, work.variant).slots().fifo;
    if (fits && have_same_hops(previous, work)) fusion.starts.at(index) = start;
  }
  // The hash is short, so it holds the count exactly: ranks that only group differently never share a hash.
  fusion.hash =
      (fusion.hash * 2 * Fusion::kCapacity + fusion.count) % (std::uint64_t{1} << Fusion::kRoutedHashBits);
  launch.grid = {1, machine.max_block_threads};
}

/// Sets Fusion::piece and the grid for the concatenated payloads of all calls but the first. On entry,
/// `launch.grid.blocks` and `max_piece` are what the calls need if they have to run one by one.
void partition_fusion(const MachineModel& machine, FusionLaunch& launch, std::uint32_t max_piece) {
  Fusion& fusion = launch.fusion;
  const std::uint32_t total_bytes = fusion.starts.at(fusion.count) - fusion.starts[1];
  const std::uint32_t channels = machine.base_layout.channels();
  const std::uint32_t slot_size = machine.base_layout.slots().ll;
  // Block 0 runs the first call and so starts late. It gets no piece while the other blocks have room.
  const std::uint32_t extra_blocks =
      std::min(ceil_div(total_bytes, std::max(2 * machine.max_block_threads, kCacheLineBytes)), channels - 1);
  const std::uint32_t data_blocks = total_bytes <= extra_blocks * slot_size ? extra_blocks : channels;
  const std::uint32_t rounds = ceil_div(total_bytes, data_blocks * slot_size);
  fusion.piece = round_up(ceil_div(total_bytes, data_blocks * rounds), kLlWordBytes);

  // The last threads exchange the round headers. In a warp shared with data threads, the two would serialize.
  const std::uint32_t header_threads =
      round_up(static_cast<std::uint32_t>(machine.base_layout.ranks()), Grid::kWarpSize);
  const std::uint32_t threads =
      std::bit_ceil(std::max(max_piece, fusion.piece) / kLlWordBytes + header_threads);
  launch.grid = {std::max(launch.grid.blocks, std::min(data_blocks + 1, channels)),
                 std::min(std::max(threads, Grid::kTwoWaves), machine.max_block_threads)};
}

}  // namespace

std::optional<FusionLaunch> plan_fusion(const MachineModel& machine, int rank,
                                        std::span<const Collective* const> calls) {
  const int ranks = machine.base_layout.ranks();
  if (ranks == 1 || calls.size() < 2) return std::nullopt;

  FusionLaunch launch;
  Fusion& fusion = launch.fusion;
  AddressRangeSet inputs;
  AddressRangeSet outputs;
  Plan plan;
  std::uint32_t max_piece = 0;
  for (const Collective* call : calls.first(std::min<std::size_t>(calls.size(), Fusion::kCapacity))) {
    const std::uint64_t bytes = call->bytes();
    if (bytes > UINT16_MAX || call->bias != nullptr || call->reduction.op == kPreMulSum) break;
    if (is_quantized(machine, *call)) break;
    if (fusion.count == 0 || signature_of(*call) != fusion.calls.at(fusion.count - 1).signature) {
      plan = plan_collective(machine, *call);
    }
    const Work work = make_work(machine, *call, plan);
    const AddressRange in = address_range_of(work.has_input(rank), work.in,
                                             bytes * (input_has_part_per_rank(work.kind) ? ranks : 1));
    const AddressRange out = address_range_of(work.has_output(rank), work.out,
                                              bytes * (output_has_part_per_rank(work.kind) ? ranks : 1));
    const bool is_small =
        machine.fabric ? is_small_routed(work, plan) : is_small_one_shot(machine, bytes, plan);
    if (!is_small || outputs.overlaps(in) || outputs.overlaps(out) || inputs.overlaps(out)) break;

    inputs.add(in);
    outputs.add(out);
    const auto index = static_cast<std::size_t>(fusion.count++);
    fusion.calls.at(index) = {.in = work.in,
                              .out = work.out,
                              .signature = work.signature,
                              .weight = work.weight,
                              .arithmetic = work.arithmetic,
                              .bytes = static_cast<std::uint16_t>(bytes),
                              .piece = static_cast<std::uint16_t>(plan.piece),
                              .root = static_cast<std::uint16_t>(work.root),
                              .kind = work.kind,
                              .variant = work.variant};
    fusion.starts.at(index + 1) =
        fusion.starts.at(index) + round_up(static_cast<std::uint32_t>(bytes), kLlWordBytes);
    fusion.hash = hash_combine(fusion.hash, work.signature);
    launch.grid.blocks = std::max(launch.grid.blocks, plan.grid.blocks);
    max_piece = std::max(max_piece, plan.piece);
  }
  if (fusion.count < 2) return std::nullopt;
  fusion.hash |= 1;
  if (machine.fabric) {
    bundle_calls(machine, launch);
  } else if (!fuses_with_simple(machine)) {
    partition_fusion(machine, launch, max_piece);
  }
  return launch;
}

}  // namespace tutti
