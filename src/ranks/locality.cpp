#include "ranks/locality.hpp"

#include <algorithm>

#include "ofi/library.hpp"
#include "support/affinity.hpp"
#include "topology/discovery.hpp"
#include "topology/nearest.hpp"
#include "topology/path.hpp"
#include "topology/ring.hpp"

namespace tutti {
namespace {

const topology::Topology& this_machine() {
  // Never destroyed: an init may still be running at exit.
  static const auto& machine = *new topology::Topology(topology::discover(""));
  return machine;
}

int gpu_of(const topology::Topology& machine, const PeerInfo& info) {
  const std::optional<int> gpu = find_gpu(machine, info.device.bus_id.data());
  if (!gpu)
    fail(ncclSystemError, "neither hwloc nor the driver shows the GPU at {}", info.device.bus_id.data());
  return *gpu;
}

void fill_from_topology(Locality& locality, std::span<const PeerInfo> infos, int rank) {
  const topology::Topology& machine = this_machine();
  std::vector<int> gpus;
  int own = 0;
  for (const PeerInfo& info : infos) {
    if (&info == &infos[rank]) own = static_cast<int>(gpus.size());
    if (info.host() != infos[rank].host()) continue;
    gpus.push_back(gpu_of(machine, info));
    locality.paths[static_cast<int>(&info - infos.data())] =
        find_path(machine, gpu_of(machine, infos[rank]), gpus.back());
  }
  const std::vector<int> ring = ring_order(machine, gpus);
  locality.report.ring_order = static_cast<int>(std::ranges::find(ring, own) - ring.begin());
  locality.report.links = summarize_links(machine, gpus);
  locality.affinity.numa_node = staging_node(machine, gpus[own]);
  locality.affinity.cpus = proxy_cpus(machine, gpus[own], allowed_cpus());
  locality.gpus = gpus;
  locality.own_index = own;
}

}  // namespace

bool locality_matters(std::span<const PeerInfo> infos) {
  return !on_one_host(infos) || std::ranges::any_of(infos, [&](const PeerInfo& info) {
    return info.device.bus_id != infos[0].device.bus_id;
  });
}

Locality find_locality(std::span<const PeerInfo> infos, int rank) {
  Locality locality{.report = {.links = {.rate_is_shared = false}}};
  if (!on_one_host(infos)) locality.report.has_libfabric = ofi::library_problem().empty();
  if (infos[rank].device.processor == backend::Processor::kCpu) return locality;
  try {
    fill_from_topology(locality, infos, rank);
  } catch (const Error& error) {
    write_log(LogLevel::kInfo, LogSubsystem::kInit,
              fmt::format("rank {} goes on without a topology: {}", rank, error.what()));
  }
  return locality;
}

NearestNic find_nearest_nic(const Locality& locality, std::span<const std::string> usable,
                            topology::Level gdr_level) {
  if (locality.gpus.empty() || usable.empty()) return {};
  const topology::Topology& machine = this_machine();
  const int nic = assign_nics(machine, locality.gpus, usable)[locality.own_index];
  if (nic == topology::kNone) return {};
  const topology::Path path = find_path(machine, locality.gpus[locality.own_index], nic);
  return {machine.devices[nic].address, path.peer_access && level_of(path) <= gdr_level};
}

}  // namespace tutti
