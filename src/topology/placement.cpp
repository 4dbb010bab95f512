#include "topology/placement.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <string>
#include <tuple>

#include "topology/path.hpp"

namespace tutti::topology {
namespace {

/// Those of `items` for which `key` is lowest.
std::vector<int> lowest(std::vector<int> items, const auto& key) {
  if (items.empty()) return items;
  const auto least = key(std::ranges::min(items, {}, key));
  std::erase_if(items, [&](int item) { return least < key(item); });
  return items;
}

/// A management port must not win by being near. hwloc knows no speeds of ports, so those of slots stand in.
std::vector<int> best_class_of_nics(const Topology& topology) {
  std::vector<int> nics = lowest(devices_in_role(topology, Role::kNic), [&](int nic) {
    const Device& device = topology.devices[nic];
    return std::tuple{device.down, device.name.empty(), !device.rdma};
  });
  const auto rate_of = [&](int nic) { return topology.devices[nic].uplink.rate; };
  double fastest = 0;
  for (const int nic : nics) fastest = std::max(fastest, rate_of(nic));
  std::erase_if(nics, [&](int nic) { return rate_of(nic) > 0 && rate_of(nic) < fastest / 3; });
  return nics;
}

/// Once a path goes through the CPU, a switch more or less is no reason to crowd a NIC.
std::pair<PathKind, int> remoteness(const Path& path) {
  return {path.kind, path.kind == PathKind::kPcieSwitch ? path.hops : 0};
}

/// The functions of a card share its bus, and its link.
std::string card_of(const Device& nic) { return nic.address.substr(0, nic.address.rfind(':')); }

/// Those of the nodes that suit which are nearest to node `home`.
std::vector<int> nearest_nodes(const Topology& topology, int home, const auto& suits) {
  std::vector<int> nodes;
  for (int node = 0; node < std::ssize(topology.nodes); ++node) {
    if (suits(topology.nodes[node])) nodes.push_back(node);
  }
  const NumaNode& from = topology.nodes[home];
  return lowest(nodes, [&](int node) {
    return std::tuple{node != home, from.distances.at(node), topology.nodes[node].package != from.package};
  });
}

CpuSet common_cpus(const CpuSet& a, const CpuSet& b) {
  CpuSet both;
  std::ranges::set_intersection(a, b, std::inserter(both, both.end()));
  return both;
}

}  // namespace

std::vector<int> assign_nics(const Topology& topology, std::span<const int> gpus) {
  std::vector<int> assigned(gpus.size(), kNone);
  const std::vector<int> nics = best_class_of_nics(topology);
  if (nics.empty()) return assigned;

  std::vector<std::vector<int>> choices;
  for (const int gpu : gpus)
    choices.push_back(lowest(nics, [&](int nic) { return remoteness(find_path(topology, gpu, nic)); }));

  // Those with the least choice go first, and the others fill the gaps.
  std::vector<int> turns(gpus.size());
  std::iota(turns.begin(), turns.end(), 0);
  std::ranges::sort(turns, {}, [&](int rank) { return std::tuple{choices[rank].size(), gpus[rank], rank}; });

  std::map<std::string, int> card_load;
  std::map<int, int> nic_load;
  for (const int rank : turns) {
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
  const int home = topology.devices.at(gpu).node;
  if (home == kNone) return std::nullopt;
  const std::vector<int> nodes =
      nearest_nodes(topology, home, [](const NumaNode& node) { return node.allowed && node.bytes > 0; });
  return nodes.empty() ? std::nullopt : std::optional(topology.nodes[nodes.front()].id);
}

CpuSet proxy_cpus(const Topology& topology, int gpu, const CpuSet& allowed) {
  const Device& device = topology.devices.at(gpu);
  CpuSet cpus = common_cpus(device.cpus, allowed);
  if (cpus.empty() && device.node != kNone) {
    const auto has_some = [&](const NumaNode& node) { return !common_cpus(node.cpus, allowed).empty(); };
    for (const int node : nearest_nodes(topology, device.node, has_some))
      cpus.merge(common_cpus(topology.nodes[node].cpus, allowed));
  }
  return cpus.empty() ? allowed : cpus;
}

}  // namespace tutti::topology
