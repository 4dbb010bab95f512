#include "ranks/peer_info.hpp"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <map>

#include "support/error.hpp"
#include "support/process.hpp"

namespace tutti {
namespace {

std::uint32_t ranks_on_device_of(std::span<const PeerInfo> infos, const PeerInfo& info) {
  return static_cast<std::uint32_t>(
      std::ranges::count_if(infos, [&](const PeerInfo& other) { return other.shares_device_with(info); }));
}

std::uint32_t compute_units_per_rank(std::uint32_t ranks_on_device, const PeerInfo& info) {
  return std::min(info.compute_unit_quota, info.device.compute_units / std::max(ranks_on_device, 1U));
}

int ranks_on_device_in_process(std::span<const PeerInfo> infos, const PeerInfo& self) {
  return static_cast<int>(std::ranges::count_if(infos, [&](const PeerInfo& info) {
    return info.process == self.process && info.device.bus_id == self.device.bus_id;
  }));
}

void check_compatible(const PeerInfo& first, const PeerInfo& info, std::ptrdiff_t rank) {
  if (info.choice != first.choice) {
    fail(ncclInvalidUsage,
         "TUTTI_REPRODUCIBLE, NCCL_PROTO, NCCL_ALGO or TUTTI_ALGO differs between ranks 0 and {}; give all "
         "ranks the same value",
         rank);
  }
  if (info.tuning_hash != first.tuning_hash) {
    fail(ncclInvalidUsage, "TUTTI_TUNING_FILE differs between ranks 0 and {}; give all ranks the same file",
         rank);
  }
  if (info.device.processor != first.device.processor) {
    fail(ncclInvalidUsage, "ranks 0 and {} use different back ends of Tutti", rank);
  }
}

Interconnect interconnect_of(std::span<const PeerInfo> infos) {
  if (infos[0].device.processor == backend::Processor::kCpu) return Interconnect::kCpuMemory;
  const auto ranks_on_machine = std::ranges::count(infos, infos[0].machine(), &PeerInfo::machine);
  return ranks_on_device_of(infos, infos[0]) == ranks_on_machine ? Interconnect::kOneGpu
                                                                 : Interconnect::kGpuLinks;
}

/// The number of ranks on the machine of `self`, and the number of cores in the union of their CPU masks.
std::pair<int, int> count_on_machine(std::span<const PeerInfo> infos, const PeerInfo& self) {
  int ranks = 0;
  auto usable = self.cores;
  for (const PeerInfo& info : infos) {
    if (info.machine() != self.machine()) continue;
    ++ranks;
    std::ranges::transform(usable, info.cores, usable.begin(), std::bit_or{});
  }
  int cores = 0;
  for (const std::uint64_t word : usable) cores += std::popcount(word);
  return {std::max(ranks, 1), cores};
}

}  // namespace

PeerInfo describe_self(const InitArgs& init_args, const backend::DeviceInfo& device,
                       const bootstrap::BootstrapHandle& listener, std::uint64_t tuning_hash) {
  const Settings& settings = init_args.settings;
  const Config& config = init_args.config;
  PeerInfo self{
      .process = process_identity(),
      .device = device,
      .listener = listener,
      .host_id = hash_combine(std::hash<std::string>{}(settings.host_id), namespace_identity("ipc")),
      .choice = settings.choice,
      .tuning_hash = tuning_hash,
      .limits = {.min_blocks = settings.min_blocks.value_or(config.min_blocks.value_or(1)),
                 .max_blocks = settings.max_blocks.value_or(config.max_blocks.value_or(CommLimits::kNone)),
                 .buff_size = settings.buff_size.value_or(CommLimits::kNone)},
      .compute_unit_quota = init_args.compute_unit_quota.value_or(CommLimits::kNone),
      .peer_memory = settings.peer_memory};
  if (sched_getaffinity(0, sizeof self.cores, reinterpret_cast<cpu_set_t*>(self.cores.data())) != 0) {
    self.cores.fill(~std::uint64_t{0});  // the machine has more cores than the mask holds
  }
  return self;
}

MachineFacts agree_on_facts(std::span<const PeerInfo> infos) {
  const PeerInfo& first = infos[0];
  MachineFacts facts{.ranks = static_cast<int>(infos.size()),
                     .interconnect = interconnect_of(infos),
                     .max_block_threads = first.device.threads,
                     .compute_units = first.device.compute_units,
                     .fnuz = first.device.fnuz,
                     .choice = first.choice};
  std::map<std::pair<std::uint64_t, decltype(first.device.bus_id)>, std::uint32_t> ranks_per_device;
  for (const PeerInfo& info : infos) ++ranks_per_device[{info.machine(), info.device.bus_id}];
  for (const PeerInfo& info : infos) {
    const std::uint32_t ranks_on_device = ranks_per_device[{info.machine(), info.device.bus_id}];
    check_compatible(first, info, &info - &first);
    facts.max_block_threads = std::min(facts.max_block_threads, info.device.threads);
    facts.compute_units = std::min(facts.compute_units, compute_units_per_rank(ranks_on_device, info));
    facts.shares_devices = facts.shares_devices || ranks_on_device > 1;
    facts.earlier_communicators = std::max(facts.earlier_communicators, info.earlier_communicators);
    facts.limits = {.min_blocks = std::max(facts.limits.min_blocks, info.limits.min_blocks),
                    .max_blocks = std::min(facts.limits.max_blocks, info.limits.max_blocks),
                    .buff_size = std::min(facts.limits.buff_size, info.limits.buff_size)};
  }
  return facts;
}

int spare_cores(std::span<const PeerInfo> infos, const PeerInfo& self) {
  const auto [ranks, cores] = count_on_machine(infos, self);
  int own = 0;
  for (const std::uint64_t word : self.cores) own += std::popcount(word);
  return std::min(own, cores / ranks) - 1;
}

bool outnumber_cores(std::span<const PeerInfo> infos, const PeerInfo& self) {
  const auto [ranks, cores] = count_on_machine(infos, self);
  return ranks > cores;
}

bool in_one_process(std::span<const PeerInfo> infos) {
  return std::ranges::count(infos, infos[0].process, &PeerInfo::process) == std::ssize(infos);
}

bool on_one_host(std::span<const PeerInfo> infos) {
  return std::ranges::count(infos, infos[0].host(), &PeerInfo::host) == std::ssize(infos);
}

std::uint32_t compute_unit_quota(std::span<const PeerInfo> infos, const PeerInfo& self) {
  return compute_units_per_rank(ranks_on_device_of(infos, self), self);
}

bool shares_device_in_process(std::span<const PeerInfo> infos, const PeerInfo& self) {
  return ranks_on_device_in_process(infos, self) > 1;
}

int index_on_device(std::span<const PeerInfo> infos, int rank) {
  return ranks_on_device_in_process(infos.first(rank), infos[rank]);
}

}  // namespace tutti
