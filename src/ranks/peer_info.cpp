#include "ranks/peer_info.hpp"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <map>

#include "support/error.hpp"
#include "support/process.hpp"

namespace tutti {
namespace {

std::uint32_t ranks_on_device_of(std::span<const Member> members, const Member& member) {
  return static_cast<std::uint32_t>(
      std::ranges::count_if(members, [&](const Member& other) { return other.shares_device_with(member); }));
}

std::uint32_t share_among(std::uint32_t ranks_on_device, const Member& member) {
  return std::min(member.share, member.device.compute_units / std::max(ranks_on_device, 1U));
}

void check_compatible(const Member& first, const Member& member, std::ptrdiff_t rank) {
  if (member.choice != first.choice) {
    fail(ncclInvalidUsage,
         "TUTTI_REPRODUCIBLE, NCCL_PROTO, NCCL_ALGO or TUTTI_ALGO differs between ranks 0 and {}; give all "
         "ranks the same value",
         rank);
  }
  if (member.tuning != first.tuning) {
    fail(ncclInvalidUsage, "TUTTI_TUNING_FILE differs between ranks 0 and {}; give all ranks the same file",
         rank);
  }
  if (member.device.processor != first.device.processor) {
    fail(ncclInvalidUsage, "ranks 0 and {} use different back ends of Tutti", rank);
  }
}

Medium medium_of(std::span<const Member> members) {
  if (members[0].device.processor == backend::Processor::kCpu) return Medium::kCpuMemory;
  const auto ranks_on_machine = std::ranges::count(members, members[0].machine(), &Member::machine);
  return ranks_on_device_of(members, members[0]) == ranks_on_machine ? Medium::kOneGpu : Medium::kGpuLinks;
}

/// The ranks on the machine of `self`, and the cores that they may use between them.
std::pair<int, int> count_on_machine(std::span<const Member> members, const Member& self) {
  int ranks = 0;
  auto usable = self.cores;
  for (const Member& member : members) {
    if (member.machine() != self.machine()) continue;
    ++ranks;
    std::ranges::transform(usable, member.cores, usable.begin(), std::bit_or{});
  }
  int cores = 0;
  for (const std::uint64_t word : usable) cores += std::popcount(word);
  return {std::max(ranks, 1), cores};
}

}  // namespace

Member describe_self(const Application& application, const backend::DeviceInfo& device,
                     const bootstrap::Invitation& venue, std::uint64_t tuning) {
  const Settings& settings = application.settings;
  const Config& config = application.config;
  Member self{
      .process = process_identity(),
      .device = device,
      .venue = venue,
      .host_id = std::hash<std::string>{}(settings.host_id),
      .choice = settings.choice,
      .tuning = tuning,
      .limits = {.min_blocks = settings.min_blocks.value_or(config.min_blocks.value_or(1)),
                 .max_blocks = settings.max_blocks.value_or(config.max_blocks.value_or(Limits::kNone)),
                 .staging_bytes = settings.staging_bytes.value_or(Limits::kNone)},
      .share = application.share.value_or(Limits::kNone),
      .peer_memory = settings.peer_memory};
  if (sched_getaffinity(0, sizeof self.cores, reinterpret_cast<cpu_set_t*>(self.cores.data())) != 0) {
    self.cores.fill(~std::uint64_t{0});  // more cores than the set holds
  }
  return self;
}

MachineFacts agree_on_facts(std::span<const Member> members) {
  const Member& first = members[0];
  MachineFacts facts{.ranks = static_cast<int>(members.size()),
                     .medium = medium_of(members),
                     .lanes = first.device.lanes,
                     .compute_units = first.device.compute_units,
                     .fnuz = first.device.fnuz,
                     .choice = first.choice};
  std::map<std::pair<std::uint64_t, decltype(first.device.bus_id)>, std::uint32_t> crowds;
  for (const Member& member : members) ++crowds[{member.machine(), member.device.bus_id}];
  for (const Member& member : members) {
    const std::uint32_t crowd = crowds[{member.machine(), member.device.bus_id}];
    check_compatible(first, member, &member - &first);
    facts.lanes = std::min(facts.lanes, member.device.lanes);
    facts.compute_units = std::min(facts.compute_units, share_among(crowd, member));
    facts.shares_devices = facts.shares_devices || crowd > 1;
    facts.limits = {.min_blocks = std::max(facts.limits.min_blocks, member.limits.min_blocks),
                    .max_blocks = std::min(facts.limits.max_blocks, member.limits.max_blocks),
                    .staging_bytes = std::min(facts.limits.staging_bytes, member.limits.staging_bytes)};
  }
  return facts;
}

int spare_cores(std::span<const Member> members, const Member& self) {
  const auto [ranks, cores] = count_on_machine(members, self);
  int own = 0;
  for (const std::uint64_t word : self.cores) own += std::popcount(word);
  return std::min(own, cores / ranks) - 1;
}

bool outnumber_cores(std::span<const Member> members, const Member& self) {
  const auto [ranks, cores] = count_on_machine(members, self);
  return ranks > cores;
}

bool in_one_process(std::span<const Member> members) {
  return std::ranges::count(members, members[0].process, &Member::process) == std::ssize(members);
}

bool on_one_host(std::span<const Member> members) {
  return std::ranges::count(members, members[0].host(), &Member::host) == std::ssize(members);
}

std::uint32_t fair_share(std::span<const Member> members, const Member& self) {
  return share_among(ranks_on_device_of(members, self), self);
}

bool shares_device_in_process(std::span<const Member> members, const Member& self) {
  return std::ranges::count_if(members, [&](const Member& member) {
           return member.process == self.process && member.device.bus_id == self.device.bus_id;
         }) > 1;
}

}  // namespace tutti
