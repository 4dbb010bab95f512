#include "topo_survey.hpp"

#include <fmt/core.h>

#include <map>
#include <ranges>

#include "support/math.hpp"
#include "topology/nearest.hpp"
#include "topology/ring.hpp"

namespace tutti::command {
namespace {

using topology::kNone;

/// Joins the non-empty `phrases` with commas.
std::string listed(const std::vector<std::string>& phrases) {
  std::string list;
  for (const std::string& phrase : phrases) list += (list.empty() || phrase.empty() ? "" : ", ") + phrase;
  return list;
}

/// Formats `cpus` as a taskset list, such as 0-3,8.
std::string describe_cpus(const topology::CpuSet& cpus) {
  std::string list;
  for (const int cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      list += fmt::format("{}{}", list.empty() ? "" : ",", cpu);
    } else if (!cpus.contains(cpu + 1)) {
      list += fmt::format("-{}", cpu);
    }
  }
  return list.empty() ? "none" : list;
}

std::string nic_name(const topology::Device& nic) { return nic.name.empty() ? nic.address : nic.name; }

OutlineEntry entry_for(const topology::NumaNode& node) {
  return {fmt::format("NUMA node {}", node.id),
          listed({fmt::format("{:.0f} GiB", static_cast<double>(node.bytes) / kMiB / kKiB),
                  "CPUs " + describe_cpus(node.cpus), node.allowed ? "" : "memory not allowed"})};
}

OutlineEntry entry_for(const topology::Bridge& bridge) {
  return {bridge.uplink.bridge == kNone ? "host bridge" : "PCIe switch", bridge.address, bridge.uplink.rate};
}

OutlineEntry entry_for(const topology::Device& device, int index) {
  OutlineEntry entry{"NVSwitch", device.address, device.uplink.rate, index};
  if (device.role == topology::Role::kGpu) {
    const char* vendor = device.vendor == topology::Vendor::kAmd ? "AMD" : "NVIDIA";
    entry.title = fmt::format("GPU {}", index);
    entry.detail = listed({device.address, device.name.empty() ? vendor : device.name,
                           device.first_partition == kNone
                               ? ""
                               : "partition " + device.address.substr(device.address.size() - 1),
                           device.hidden ? "not shown by KFD" : ""});
  } else if (device.role == topology::Role::kNic) {
    entry.title = device.name.empty() ? "NIC" : "NIC " + device.name;
    entry.detail = listed({device.address, device.rdma ? "RDMA" : "", device.down ? "down" : ""});
  }
  return entry;
}

std::vector<OutlineEntry> outline(const topology::Topology& machine, const std::string& file) {
  std::vector<OutlineEntry> entries{
      {.title = file.empty() ? "this machine" : file, .detail = machine.name, .trail = {0}}};
  const auto add = [&](OutlineEntry entry, int parent) {
    entry.trail = entries[parent].trail;
    entry.trail.push_back(static_cast<int>(entries.size()));
    return entries.emplace_back(std::move(entry)).trail.back();
  };

  std::map<int, int> packages{{kNone, 0}};
  for (int i = 0; i < std::ssize(machine.packages); ++i)
    packages[i] = add({fmt::format("package {}", i), machine.packages[i].model}, 0);
  std::vector<int> nodes;
  for (const topology::NumaNode& node : machine.nodes)
    nodes.push_back(add(entry_for(node), packages[node.package]));

  std::map<int, int> bridges;
  for (int i = 0; i < std::ssize(machine.devices); ++i) {
    const topology::Device& device = machine.devices[i];
    const bool in_node = device.node != kNone && machine.nodes[device.node].package == device.package;
    int parent = in_node ? nodes[device.node] : packages[device.package];
    const std::vector<int> above = bridges_above(machine, device);
    for (const int bridge : std::views::reverse(above)) {
      if (!bridges.contains(bridge)) bridges[bridge] = add(entry_for(machine.bridges[bridge]), parent);
      parent = bridges[bridge];
    }
    add(entry_for(device, i), parent);
  }
  return entries;
}

RankPlacement place_rank(const topology::Topology& machine, int gpu, int nic) {
  const std::optional<int> node = staging_node(machine, gpu);
  return {.gpu = gpu,
          .nic = nic == kNone ? "none" : nic_name(machine.devices[nic]),
          .nic_path = nic == kNone ? "-" : describe_path(find_path(machine, gpu, nic)),
          .staging_node = node ? std::to_string(*node) : "any",
          .proxy_cpus = describe_cpus(proxy_cpus(machine, gpu, machine.allowed_cpus))};
}

}  // namespace

Survey make_survey(const topology::Topology& machine, const std::string& file, const std::vector<int>& gpus) {
  Survey survey{.machine = machine, .entries = outline(machine, file), .ring = ring_order(machine, gpus)};
  const std::vector<int> nics = assign_nics(machine, gpus);
  for (std::size_t rank = 0; rank < gpus.size(); ++rank)
    survey.placements.push_back(place_rank(machine, gpus[rank], nics[rank]));
  return survey;
}

std::string describe_rate(double rate) {
  return rate > 0 ? fmt::format("{:.{}f} GB/s", rate, rate < 100 ? 1 : 0) : "";
}

std::string describe_path(const topology::Path& path) {
  if (path.hops == 0) return std::string(name_of(path.kind));
  return listed({std::string(name_of(path.kind)),
                 fmt::format("{} hop{}", path.hops, path.hops == 1 ? "" : "s"), describe_rate(path.rate),
                 path.peer_access ? "peer access" : "no peer access"});
}

}  // namespace tutti::command
