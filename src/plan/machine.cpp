#include "plan/machine.hpp"

#include <algorithm>
#include <bit>

#include "layout/proxy_fifo.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

// The first two rows are fitted to sweeps with each variant forced. The other two are estimates from
// published link speeds; they only set the sizes at which the planner switches variants.
LinkModel link_model_of(Interconnect interconnect) {
  // ll_latency, simple_latency, ll_rate, lamport_rate, simple_rate, link_rate
  switch (interconnect) {
    case Interconnect::kCpuMemory:
      return {0.2, 0.22, 4'000, 4'000, 60'000, 10'000};
    case Interconnect::kOneGpu:
      return {0.8, 3.5, 40'000, 41'000, 90'000, 3'000'000};
    case Interconnect::kGpuLinks:
      return {1.5, 5.0, 40'000, 41'000, 90'000, 100'000};
    case Interconnect::kHostStaged:
      break;
  }
  return {3.0, 6.0, 10'000, 10'000, 30'000, 20'000};
}

/// Uses the machine's actual link rates where they are known, less 20% for protocol overhead.
LinkModel link_model_of(const MachineFacts& facts) {
  constexpr double kUsableRatePerGbs = 0.8 * 1000;  // from GB/s to bytes per microsecond
  LinkModel link_model = link_model_of(facts.interconnect);
  if (facts.interconnect != Interconnect::kGpuLinks || facts.links.rate == 0) return link_model;
  link_model.link_rate = facts.links.rate * kUsableRatePerGbs;
  link_model.rate_is_shared = facts.links.rate_is_shared;
  link_model.ring_rate = facts.links.ring_rate * kUsableRatePerGbs;
  return link_model;
}

/// Enough for a rank with its own GPU, which is bound by the links. Leaves room for the application's
/// kernels.
constexpr std::uint32_t kUsualBlocks = 32;

/// Where each pair has its own link, a block's threads are split among the links. Many fast links then get
/// more blocks, up to a quarter of the GPU.
std::uint32_t blocks_on_own_gpu(const MachineFacts& facts) {
  constexpr double kGbsPerBlock = 4;  // an estimate: RCCL gives 112 blocks to 7 links of 64 GB/s or more
  if (facts.links.rate_is_shared) return kUsualBlocks;
  const double rate = facts.links.rate * (facts.placement.max_local_ranks() - 1);
  const auto wanted = static_cast<std::uint32_t>(std::min(rate / kGbsPerBlock, facts.compute_units / 4.0));
  return std::max(std::bit_floor(wanted), kUsualBlocks);
}

/// On a shared GPU, the blocks of waiting ranks must not keep a late rank's kernels from ever running. So the
/// ranks of the first communicator use half of it in total, those of the second a quarter, and so on.
std::uint32_t default_blocks(const MachineFacts& facts) {
  if (!facts.shares_devices) return blocks_on_own_gpu(facts);
  return facts.compute_units / 2 >> std::min(facts.earlier_communicators, 31U);
}

/// The number of channels for a staging buffer that has slots for `ranks` ranks.
std::uint32_t channel_count(const MachineFacts& facts, int ranks, std::uint32_t default_channels) {
  // Ranks that share a GPU must all be resident at once, or they would deadlock.
  const CommLimits limits = facts.limits;
  const std::uint32_t wanted = limits.max_blocks != CommLimits::kNone
                                   ? limits.max_blocks
                                   : std::max(default_channels, limits.min_blocks);
  constexpr std::uint32_t kMaxChannelsTimesRanks = 512;  // keeps slots large
  const std::uint32_t memory_limit = kMaxChannelsTimesRanks / static_cast<std::uint32_t>(ranks);
  return std::max(std::min({wanted, kMaxChannels, facts.compute_units, memory_limit}), 1U);
}

/// The largest power of two at which `slots` slots fit in `budget`, clamped to [1 KiB, `max_slot`].
std::uint32_t slot_bytes(std::uint32_t budget, std::uint32_t slots, std::uint32_t max_slot) {
  return std::clamp(std::bit_floor(budget / slots), kKiB, max_slot);
}

/// The bytes that a block handles between two fences with Simple: its slots for all ranks together. A chunk
/// is large enough to amortize a fence, and small enough for all blocks' staging to stay in cache. So fewer
/// blocks get larger chunks, in no more memory than kUsualBlocks take.
///
/// The size is the same with and without peer access, because a communicator may fall back to host memory
/// after it has allocated its staging.
std::uint32_t chunk_bytes(const MachineFacts& facts, std::uint32_t channels) {
  constexpr std::uint32_t kLeast = 128 * kKiB;
  if (facts.interconnect == Interconnect::kCpuMemory) return kLeast;
  return kLeast * std::bit_floor(std::clamp(std::min(facts.compute_units, kUsualBlocks) / channels, 1U, 4U));
}

StagingLayout::Slots size_slots(const MachineFacts& facts, std::uint32_t channels) {
  const auto ranks = static_cast<std::uint32_t>(facts.ranks);
  if (ranks == 1)
    return {.ll = kCacheLineBytes, .simple = 4 * kKiB, .fifo = kCacheLineBytes};  // nothing is sent

  const bool cpu = facts.interconnect == Interconnect::kCpuMemory;
  const std::uint32_t simple =
      slot_bytes(std::min(chunk_bytes(facts, channels), facts.limits.buff_size / 4), ranks, 512 * kKiB);
  const std::uint32_t fifo =
      slot_bytes(cpu ? kMiB : 8 * kMiB, channels * ranks, std::min(2 * simple * ranks, 64 * kKiB));
  return {
      .ll = slot_bytes(cpu ? 0 : 16 * kKiB, ranks, 8 * kKiB), .simple = simple, .fifo = std::bit_floor(fifo)};
}

/// Sets MachineModel::fabric, and sizes the wide and narrow FIFOs.
void add_fabric(MachineModel& machine, const MachineFacts& facts) {
  constexpr std::uint32_t kBudget = 32 * kMiB;  // for each kind of FIFO, wide and narrow
  const int fifos_per_channel = 2 * facts.placement.max_local_ranks();
  // A proxy thread needs two blocks to stay busy, and the thread with the most blocks limits the rate.
  const std::uint32_t threads = std::clamp(facts.socket_threads, 1U, kMaxNetChannels / 2);
  const std::uint32_t default_channels =
      std::min(threads * std::max(ceil_div(8U, threads), 2U), default_blocks(facts));
  const std::uint32_t channels =
      std::min(channel_count(facts, fifos_per_channel, default_channels), kMaxNetChannels);
  // A single block needs larger slots, because no other block hides its per-message cost. A CPU rank needs
  // still larger ones, because it makes the system calls itself.
  const std::uint32_t single_block_slot =
      facts.interconnect == Interconnect::kCpuMemory ? 512 * kKiB : 256 * kKiB;
  const std::uint32_t multi_block_slot = facts.socket_threads != 0 ? 256 * kKiB : 128 * kKiB;
  const std::uint32_t max_slot = std::min(channels == 1 ? single_block_slot : multi_block_slot,
                                          std::max(facts.limits.buff_size / 4, kKiB));
  const std::uint32_t wide =
      slot_bytes(kBudget, channels * fifos_per_channel * kFifoDepth, std::bit_floor(max_slot));
  machine.fabric = {StagingLayout(fifos_per_channel, channels, {.fifo = wide}), facts.nominal_speed,
                    facts.measured_speed, facts.socket_threads != 0 ? Network::kTcp : Network::kRdma};
  machine.proxy_threads = ceil_div(channels, ceil_div(channels, threads));

  const std::uint32_t narrow_channels = std::min(channel_count(facts, facts.ranks, channels), channels);
  const std::uint32_t narrow = slot_bytes(kBudget, narrow_channels * facts.ranks * 2 * kNetFifoDepth, wide);
  machine.base_layout = StagingLayout(facts.ranks, narrow_channels, {.fifo = narrow});
}

}  // namespace

MachineModel model_machine(const MachineFacts& facts) {
  const std::uint32_t channels = channel_count(facts, facts.ranks, default_blocks(facts));
  MachineModel machine{.base_layout = StagingLayout(facts.ranks, channels, size_slots(facts, channels)),
                       .max_block_threads = facts.max_block_threads,
                       .link_model = link_model_of(facts),
                       .fnuz = facts.fnuz,
                       .choice = facts.choice,
                       .interconnect = facts.interconnect,
                       .placement = facts.placement};
  if (facts.placement.hosts() > 1) add_fabric(machine, facts);
  return machine;
}

}  // namespace tutti
