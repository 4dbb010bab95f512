#include "topology/path.hpp"

#include <algorithm>
#include <optional>

#include "topology/models.hpp"

namespace tutti::topology {
namespace {

/// AMD GPUs forward the traffic of other GPUs. Returns the fastest of the shortest routes, or a Path with 0
/// hops if there is no route.
Path through_gpus(const Topology& topology, int from, int to) {
  std::vector<Path> routes(topology.devices.size());
  std::vector<int> reached{from};
  for (std::size_t next = 0; next < reached.size() && reached[next] != to; ++next) {
    const Path so_far = routes[reached[next]];
    for (const Link& link : topology.devices[reached[next]].links) {
      if (link.device == from || link.hops > 1) continue;
      const Path route{PathKind::kXgmi, so_far.hops + 1, slower(so_far.rate, link.rate)};
      Path& known = routes[link.device];
      if (known.hops == 0) reached.push_back(link.device);
      if (known.hops == 0 || (known.hops == route.hops && known.rate < route.rate)) known = route;
    }
  }
  return routes[to];
}

/// Prefers the route that the driver lists if that is shorter: it may lead through hidden GPUs.
std::optional<Path> over_xgmi(const Topology& topology, int from, int to) {
  const Path found = through_gpus(topology, from, to);
  const std::vector<Link>& links = topology.devices[from].links;
  const auto listed = std::ranges::find(links, to, &Link::device);
  if (listed != links.end() && (found.hops == 0 || listed->hops < found.hops))
    return Path{PathKind::kXgmi, listed->hops, listed->rate};
  return found.hops > 0 ? std::optional(found) : std::nullopt;
}

/// NVIDIA GPUs forward no traffic. NVSwitches form one fabric, though hwloc shows no links among them.
std::optional<Path> over_nvlink(const Topology& topology, int from, int to) {
  const std::vector<Link>& links = topology.devices[from].links;
  if (const auto direct = std::ranges::find(links, to, &Link::device); direct != links.end())
    return Path{PathKind::kNvlink, 1, direct->rate};

  const double rate = std::min(nvswitch_rate(topology, from), nvswitch_rate(topology, to));
  if (rate == 0) return std::nullopt;
  const bool share_a_switch = std::ranges::find_first_of(links, topology.devices[to].links, {}, &Link::device,
                                                         &Link::device) != links.end();
  return Path{PathKind::kNvswitch, share_a_switch ? 2 : 3, rate};
}

/// `fork` is the lowest bridge above both devices, or kNone.
PathKind pcie_kind(const Topology& topology, const Device& a, const Device& b, int fork) {
  if (fork != kNone)
    return topology.bridges[fork].uplink.bridge == kNone ? PathKind::kHostBridge : PathKind::kPcieSwitch;
  if (a.package != b.package) return PathKind::kMachine;
  if (a.node != kNone && a.node == b.node) return PathKind::kNode;
  return a.package != kNone ? PathKind::kPackage : PathKind::kMachine;
}

bool expects_peer_access(const Topology& topology, const Device& a, const Device& b, PathKind kind) {
  const auto is_able = [](const Device& end) { return end.role == Role::kGpu ? end.mappable : end.rdma; };
  if (!is_able(a) || !is_able(b)) return false;
  if (a.role == Role::kGpu && b.role == Role::kGpu && a.vendor != b.vendor) return false;
  if (kind == PathKind::kPcieSwitch) return true;
  return topology.peer_reach >= (kind == PathKind::kMachine ? PeerReach::kMachine : PeerReach::kPackage);
}

Path over_pcie(const Topology& topology, const Device& a, const Device& b) {
  const std::vector<int> above_a = bridges_above(topology, a);
  const auto common = std::ranges::find_first_of(above_a, bridges_above(topology, b));
  const int fork = common == above_a.end() ? kNone : *common;

  Path path{.kind = pcie_kind(topology, a, b, fork),
            .hops = fork == kNone ? 1 : 0,
            .rate = slower(a.uplink.rate, b.uplink.rate)};
  for (Uplink link : {a.uplink, b.uplink}) {
    for (; link.bridge != kNone; link = topology.bridges[link.bridge].uplink) {
      ++path.hops;
      path.rate = slower(path.rate, link.rate);
      if (link.bridge == fork) break;
    }
  }
  path.peer_access = expects_peer_access(topology, a, b, path.kind);
  return path;
}

}  // namespace

Path find_path(const Topology& topology, int from, int to) {
  if (from == to) return {};
  from = whole_gpu(topology, from);
  to = whole_gpu(topology, to);
  if (from == to) return {PathKind::kPartition, 1, kPartitionRate};
  const Device& a = topology.devices.at(from);
  const Device& b = topology.devices.at(to);
  const std::optional<Path> linked =
      a.vendor == Vendor::kAmd ? over_xgmi(topology, from, to) : over_nvlink(topology, from, to);
  return linked ? *linked : over_pcie(topology, a, b);
}

double nvswitch_rate(const Topology& topology, int gpu) {
  double rate = 0;
  for (const Link& link : topology.devices.at(gpu).links) {
    if (topology.devices[link.device].role == Role::kNvswitch) rate += link.rate;
  }
  return rate;
}

}  // namespace tutti::topology
