#include "ranks/locality.hpp"

#include <algorithm>

#include "ofi/library.hpp"
#include "support/affinity.hpp"
#include "topology/discovery.hpp"
#include "topology/path.hpp"
#include "topology/placement.hpp"
#include "topology/ring.hpp"

namespace tutti {
namespace {

const topology::Topology& this_machine() {
  static const auto& machine =
      *new topology::Topology(topology::discover(""));  // an init may still run at exit
  return machine;
}

int gpu_of(const topology::Topology& machine, const Member& member) {
  const std::optional<int> gpu = find_gpu(machine, member.device.bus_id.data());
  if (!gpu)
    fail(ncclSystemError, "neither hwloc nor the driver shows the GPU at {}", member.device.bus_id.data());
  return *gpu;
}

void consult_topology(Site& site, std::span<const Member> members, int rank) {
  const topology::Topology& machine = this_machine();
  std::vector<int> gpus;
  int own = 0;
  for (const Member& member : members) {
    if (&member == &members[rank]) own = static_cast<int>(gpus.size());
    if (member.host() != members[rank].host()) continue;
    gpus.push_back(gpu_of(machine, member));
    site.paths[static_cast<int>(&member - members.data())] =
        find_path(machine, gpu_of(machine, members[rank]), gpus.back());
  }
  const std::vector<int> ring = ring_order(machine, gpus);
  site.report.turn = static_cast<int>(std::ranges::find(ring, own) - ring.begin());
  site.report.links = survey_links(machine, gpus);
  site.vicinity.node = staging_node(machine, gpus[own]);
  site.vicinity.cpus = proxy_cpus(machine, gpus[own], allowed_cpus());
  if (const int nic = assign_nics(machine, gpus)[own]; nic != topology::kNone) {
    site.vicinity.nic = machine.devices[nic].address;
    // Through a CPU, a NIC reads a GPU more slowly than it reads host memory.
    const topology::Path path = find_path(machine, gpus[own], nic);
    site.vicinity.nic_has_access = path.peer_access && path.kind == topology::PathKind::kPcieSwitch;
  }
}

}  // namespace

bool site_matters(std::span<const Member> members) {
  return !on_one_host(members) || std::ranges::any_of(members, [&](const Member& member) {
    return member.device.bus_id != members[0].device.bus_id;
  });
}

Site survey_site(std::span<const Member> members, int rank) {
  Site site{.report = {.links = {.one_port = false}}};
  if (!on_one_host(members)) site.report.has_libfabric = ofi::library_problem().empty();
  if (members[rank].device.processor == backend::Processor::kCpu) return site;
  try {
    consult_topology(site, members, rank);
  } catch (const Error& error) {
    write_log(LogLevel::kInfo, Topic::kInit,
              fmt::format("rank {} goes on without a topology: {}", rank, error.what()));
  }
  return site;
}

}  // namespace tutti
