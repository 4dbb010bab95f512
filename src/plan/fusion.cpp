#include "plan/fusion.hpp"

#include <algorithm>
#include <bit>

#include "algorithms/variants.hpp"
#include "plan/lowering.hpp"
#include "plan/signature.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

/// Addresses.
struct Extent {
  std::uintptr_t begin = UINTPTR_MAX;
  std::uintptr_t end = 0;

  [[nodiscard]] bool meets(Extent other) const { return begin < other.end && other.begin < end; }
};

class Extents {
 public:
  [[nodiscard]] bool meet(Extent extent) const {
    return hull_.meets(extent) &&
           std::any_of(all_.begin(), all_.begin() + count_, [&](Extent one) { return one.meets(extent); });
  }

  void add(Extent extent) {
    all_.at(count_++) = extent;
    hull_ = {std::min(hull_.begin, extent.begin), std::max(hull_.end, extent.end)};
  }

 private:
  std::array<Extent, Fusion::kCapacity> all_;
  std::size_t count_ = 0;
  Extent hull_;  ///< spares the search where buffers come in order
};

Extent extent_of(bool exists, const std::byte* buffer, std::uint64_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(buffer);
  return exists ? Extent{begin, begin + bytes} : Extent{};
}

/// Whether the machine fuses in bulk, as CPUs do.
bool is_serial(const MachineModel& machine) { return machine.threads == 1; }

bool is_small(const MachineModel& machine, std::uint64_t bytes, const Plan& plan) {
  const bool lines = plan.variant == Variant::kOneShotWord || plan.variant == Variant::kOneShotPacket;
  if (!is_serial(machine)) return lines && bytes <= std::uint64_t{plan.grid.blocks} * plan.piece;
  return (lines || plan.variant == Variant::kOneShotBulk) &&
         bytes <= std::min(machine.layout.slots().simple, 4 * kKiB);
}

/// Cuts the row. `grid` and `widest`, a piece, are what the calls need when they go one by one.
void share_out(const MachineModel& machine, FusionLaunch& launch, std::uint32_t widest) {
  Fusion& fusion = launch.fusion;
  const std::uint32_t row = fusion.starts.at(fusion.count) - fusion.starts[1];
  const std::uint32_t channels = machine.layout.channels();
  const std::uint32_t most = machine.layout.slots().ll;
  // Block 0 starts on the row late, so it gets none while the others have room.
  const std::uint32_t helpers =
      std::min(ceil_div(row, std::max(2 * machine.threads, kCacheLineBytes)), channels - 1);
  const std::uint32_t sharers = row <= helpers * most ? helpers : channels;
  const std::uint32_t rounds = ceil_div(row, sharers * most);
  fusion.piece = round_up(ceil_div(row, sharers * rounds), kPayloadBytes);

  // The last lanes greet. In a wave with others, they would take turns with those.
  const std::uint32_t greeters = round_up(static_cast<std::uint32_t>(machine.layout.ranks()), 32);
  const std::uint32_t threads = std::bit_ceil(std::max(widest, fusion.piece) / kPayloadBytes + greeters);
  launch.grid = {std::max(launch.grid.blocks, std::min(sharers + 1, channels)),
                 std::min(std::max(threads, Grid::kTwoWaves), machine.threads)};
}

}  // namespace

std::optional<FusionLaunch> plan_fusion(const MachineModel& machine, int rank,
                                        std::span<const Collective* const> calls) {
  const int ranks = machine.layout.ranks();
  if (ranks == 1 || calls.size() < 2) return std::nullopt;

  FusionLaunch launch;
  Fusion& fusion = launch.fusion;
  Extents inputs;
  Extents outputs;
  Plan plan;
  std::uint32_t widest = 0;
  for (const Collective* call : calls.first(std::min<std::size_t>(calls.size(), Fusion::kCapacity))) {
    const std::uint64_t bytes = call->bytes();
    if (bytes > UINT16_MAX || call->bias != nullptr || call->reduction.op == kPreMulSum) break;
    if (fusion.count == 0 || signature_of(*call) != fusion.calls.at(fusion.count - 1).signature) {
      plan = plan_collective(machine, call->kind, bytes);
    }
    const Work work = lower(machine, *call, plan);
    const Extent in =
        extent_of(work.has_input(rank), work.in, bytes * (input_is_split(work.kind) ? ranks : 1));
    const Extent out =
        extent_of(work.has_output(rank), work.out, bytes * (output_is_split(work.kind) ? ranks : 1));
    if (!is_small(machine, bytes, plan) || outputs.meet(in) || outputs.meet(out) || inputs.meet(out)) break;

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
        fusion.starts.at(index) + round_up(static_cast<std::uint32_t>(bytes), kPayloadBytes);
    fusion.hash = hash_combine(fusion.hash, work.signature);
    launch.grid.blocks = std::max(launch.grid.blocks, plan.grid.blocks);
    widest = std::max(widest, plan.piece);
  }
  if (fusion.count < 2) return std::nullopt;
  fusion.hash |= 1;
  if (!is_serial(machine)) share_out(machine, launch, widest);
  return launch;
}

}  // namespace tutti
