#include "plan/machine.hpp"

#include <algorithm>
#include <bit>

#include "support/math.hpp"

namespace tutti {
namespace {

// The first two rows are fitted to sweeps with each variant forced. The others are estimates from
// published link speeds; they decide only where one variant gives way to the next.
Prices prices_of(Medium medium) {
  switch (medium) {
    case Medium::kCpuMemory:
      return {0.2, 0.22, 4'000, 60'000, 10'000, true};
    case Medium::kOneGpu:
      return {0.8, 2.5, 25'000, 70'000, 3'000'000, true};
    case Medium::kGpuLinks:
      return {1.5, 4.0, 25'000, 70'000, 100'000, true};
    case Medium::kHostStaged:
      break;
  }
  return {3.0, 6.0, 10'000, 30'000, 20'000, true};
}

std::uint32_t channel_count(const MachineFacts& facts) {
  // A GPU of one's own is bound by its links, and 32 blocks leave room for the application's kernels.
  // Ranks that share one must all be resident at once, or they would wait for each other for ever.
  const Limits limits = facts.limits;
  const std::uint32_t usual = std::max(facts.shares_devices ? 64U : 32U, limits.min_blocks);
  const std::uint32_t wanted =
      std::min(limits.max_blocks != Limits::kNone ? limits.max_blocks : usual, kMostChannels);
  const std::uint32_t affordable = 512 / static_cast<std::uint32_t>(facts.ranks);  // keeps slots large
  return std::max(std::min({wanted, facts.compute_units, affordable}), 1U);
}

/// The largest power of two that lets `parts` slots fit into `budget`, within bounds.
std::uint32_t slot_bytes(std::uint32_t budget, std::uint32_t parts, std::uint32_t most) {
  return std::clamp(std::bit_floor(budget / parts), kKiB, most);
}

Geometry::Slots size_slots(const MachineFacts& facts, std::uint32_t channels) {
  const auto ranks = static_cast<std::uint32_t>(facts.ranks);
  if (ranks == 1) return {.packet = kLineBytes, .bulk = 4 * kKiB, .pipe = kLineBytes};  // nothing is sent

  // A block's chunk is large enough to pay for a fence, and small enough for the arena to stay in cache.
  const bool cpu = facts.medium == Medium::kCpuMemory;
  const std::uint32_t bulk =
      slot_bytes(std::min(128 * kKiB, facts.limits.staging_bytes / 4), ranks, 512 * kKiB);
  // The ring's detour for unaligned data borrows the bulk slots of one round.
  const std::uint32_t pipe =
      slot_bytes(cpu ? kMiB : 8 * kMiB, channels * ranks, std::min(2 * bulk * ranks, 64 * kKiB));
  return {
      .packet = slot_bytes(cpu ? 0 : 16 * kKiB, ranks, 8 * kKiB), .bulk = bulk, .pipe = std::bit_floor(pipe)};
}

}  // namespace

Machine model_machine(const MachineFacts& facts) {
  const std::uint32_t channels = channel_count(facts);
  return {.geometry = Geometry(facts.ranks, channels, size_slots(facts, channels)),
          .lanes = facts.lanes,
          .prices = prices_of(facts.medium),
          .fnuz = facts.fnuz,
          .choice = facts.choice,
          .backlog = facts.ranks == 1 ? Transfers::kCapacity : 1024,
          .medium = facts.medium};
}

}  // namespace tutti
