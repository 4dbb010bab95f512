#include "topology/nearest.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <string>
#include <tuple>

#include "topology/path.hpp"

namespace tutti::topology {
namespace {

/// All elements of `items` that have the lowest `key`.
std::vector<int> lowest(std::vector<int> items, const auto& key) {
  if (items.empty()) return items;
  const auto minimum = key(std::ranges::min(items, {}, key));
  std::erase_if(items, [&](int item) { return minimum < key(item); });
  return items;
}

/// Filters out management ports, which must not win just by being near. hwloc does not report port speeds, so
/// PCIe link rates are used instead.
std::vector<int> best_class_of_nics(const Topology& topology, std::span<const std::string> allowed) {
  std::vector<int> nics = devices_in_role(topology, Role::kNic);
  std::erase_if(nics, [&](int nic) {
    return !allowed.empty() && std::ranges::count(allowed, topology.devices[nic].address) == 0;
  });
  nics = lowest(nics, [&](int nic) {
    const Device& device = topology.devices[nic];
    return std::tuple{device.down, device.name.empty(), !device.rdma};
  });
  const auto rate_of = [&](int nic) { return topology.devices[nic].uplink.rate; };
  double fastest = 0;
  for (const int nic : nics) fastest = std::max(fastest, rate_of(nic));
  std::erase_if(nics, [&](int nic) { return rate_of(nic) > 0 && rate_of(nic) < fastest / 3; });
  return nics;
}

/// Once a path crosses the CPU, hop counts are ignored: one switch less does not justify sharing a NIC.
std::pair<PathKind, int> nic_distance(const Path& path) {
  return {path.kind, path.kind == PathKind::kPcieSwitch ? path.hops : 0};
}

/// The functions of one card share a bus number and a PCIe link.
std::string card_of(const Device& nic) { return nic.address.substr(0, nic.address.rfind(':')); }

/// Among the NUMA nodes that satisfy `is_usable`, those nearest to node `origin`.
std::vector<int> nearest_nodes(const Topology& topology, int origin, const auto& is_usable) {
  std::vector<int> nodes;
  for (int node = 0; node < std::ssize(topology.nodes); ++node) {
    if (is_usable(topology.nodes[node])) nodes.push_back(node);
  }
  const NumaNode& from = topology.nodes[origin];
  return lowest(nodes, [&](int node) {
    return std::tuple{node != origin, from.distances.at(node), topology.nodes[node].package != from.package};
  });
}

CpuSet common_cpus(const CpuSet& a, const CpuSet& b) {
  CpuSet both;
  std::ranges::set_intersection(a, b, std::inserter(both, both.end()));
  return both;
}

}  // namespace

std::vector<int> assign_nics(const Topology& topology, std::span<const int> gpus,
                             std::span<const std::string> allowed) {
  std::vector<int> assigned(gpus.size(), kNone);
  const std::vector<int> nics = best_class_of_nics(topology, allowed);
  if (nics.empty()) return assigned;

  std::vector<std::vector<int>> choices;
  for (const int gpu : gpus)
    choices.push_back(lowest(nics, [&](int nic) { return nic_distance(find_path(topology, gpu, nic)); }));

  // GPUs with the fewest candidates choose first, and the rest take the least loaded NICs.
  std::vector<int> order(gpus.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int rank) { return std::tuple{choices[rank].size(), gpus[rank], rank}; });

  std::map<std::string, int> card_load;
  std::map<int, int> nic_load;
  for (const int rank : order) {
    const int chosen = std::ranges::min(choices[rank], {}, [&](int nic) {
      return std::pair{card_load[card_of(topology.devices[nic])], nic_load[nic]};
    });
    ++card_load[card_of(topology.devices[chosen])];
    ++nic_load[chosen];
    assigned[rank] = chosen;
  }
  return assigned;
}

std::optional<int> staging_node(const Topology& topology, int gpu) {
  const int origin = topology.devices.at(gpu).node;
  if (origin == kNone) return std::nullopt;
  const std::vector<int> nodes =
      nearest_nodes(topology, origin, [](const NumaNode& node) { return node.allowed && node.bytes > 0; });
  return nodes.empty() ? std::nullopt : std::optional(topology.nodes[nodes.front()].id);
}

CpuSet proxy_cpus(const Topology& topology, int gpu, const CpuSet& allowed) {
  const Device& device = topology.devices.at(gpu);
  CpuSet cpus = common_cpus(device.cpus, allowed);
  if (cpus.empty() && device.node != kNone) {
    const auto has_allowed_cpu = [&](const NumaNode& node) {
      return !common_cpus(node.cpus, allowed).empty();
    };
    for (const int node : nearest_nodes(topology, device.node, has_allowed_cpu))
      cpus.merge(common_cpus(topology.nodes[node].cpus, allowed));
  }
  return cpus.empty() ? allowed : cpus;
}

}  // namespace tutti::topology
