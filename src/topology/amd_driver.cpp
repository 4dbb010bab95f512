#include "topology/amd_driver.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "topology/models.hpp"

namespace tutti::topology {
namespace {

// Values of a KFD link's `type` property.
constexpr std::uint64_t kKfdPcie = 2;
constexpr std::uint64_t kKfdXgmi = 11;

double kfd_rate(const KfdProperties& link) { return static_cast<double>(link["max_bandwidth"]) / 1000; }

/// Between whole GPUs, a link's `weight` is 15 per hop. Between partitions of two GPUs it is 41 for any
/// route, but GPUs that have partitions are fully connected, so that counts as one hop.
int kfd_hops(const KfdProperties& link) {
  constexpr std::uint64_t kHop = 15;
  return link["weight"] % kHop == 0 ? std::max(static_cast<int>(link["weight"] / kHop), 1) : 1;
}

/// A PCI address without its function number.
std::string_view slot_of(std::string_view address) { return address.substr(0, address.rfind('.')); }

/// Describes a GPU that is not in the PCI tree. KFD's first nodes are the NUMA nodes, with the same ids.
Device describe_from_kfd(const Topology& topology, const KfdGpu& gpu) {
  Device device{.vendor = Vendor::kAmd};
  for (const KfdProperties& link : read_kfd_links(gpu)) {
    const bool pcie = link["type"] == kKfdPcie;
    if (pcie) device.uplink.rate = kfd_rate(link);
    const auto node = std::ranges::find(topology.nodes, static_cast<int>(link["node_to"]), &NumaNode::id);
    if ((!pcie && link["type"] != kKfdXgmi) || node == topology.nodes.end()) continue;
    device.node = static_cast<int>(node - topology.nodes.begin());
    device.package = node->package;
    device.cpus = node->cpus;
  }
  return device;
}

/// Inserts `gpu` in address order and updates device indices. A longer address has a higher PCI domain.
void insert_gpu(Topology& topology, Device gpu) {
  const auto order = [](const Device& device) {
    return std::tuple{device.role, device.address.size(), device.address};
  };
  const auto position = std::ranges::lower_bound(topology.devices, order(gpu), {}, order);
  const int index = static_cast<int>(position - topology.devices.begin());
  topology.devices.insert(position, std::move(gpu));
  for (Device& device : topology.devices) {
    if (device.first_partition >= index) ++device.first_partition;
    for (Link& link : device.links) link.device += link.device >= index ? 1 : 0;
  }
}

/// If the bus id belongs to no PCI device but shares its slot with a GPU, it names a partition of that GPU.
void add_missing_gpu(Topology& topology, const KfdGpu& gpu) {
  const auto parent_gpu = std::ranges::find_if(topology.devices, [&](const Device& device) {
    return device.role == Role::kGpu && slot_of(device.address) == slot_of(gpu.bus_id) &&
           device.address < gpu.bus_id;
  });
  const bool is_partition = parent_gpu != topology.devices.end();
  if (is_partition) parent_gpu->first_partition = static_cast<int>(parent_gpu - topology.devices.begin());
  Device device = is_partition ? *parent_gpu : describe_from_kfd(topology, gpu);
  device.address = gpu.bus_id;
  device.links.clear();
  insert_gpu(topology, std::move(device));
}

/// Merges duplicates: KFD lists a link once for each pair of partitions at its ends.
void connect_gpus(Topology& topology, int from, const Link& link) {
  std::vector<Link>& links = topology.devices[from].links;
  const auto known = std::ranges::find(links, link.device, &Link::device);
  if (known == links.end()) {
    links.push_back(link);
  } else {
    *known = {link.device, std::max(known->rate, link.rate), std::max(known->hops, link.hops)};
  }
}

/// Replaces the links that hwloc gets from ROCm SMI, which all have the same placeholder rate.
void add_kfd_links(Topology& topology, std::span<const KfdGpu> gpus) {
  std::map<std::uint64_t, int> gpu_of_node;
  for (const KfdGpu& gpu : gpus)
    gpu_of_node[gpu.node] = whole_gpu(topology, find_gpu(topology, gpu.bus_id).value_or(kNone));
  for (Device& device : topology.devices) {
    if (device.vendor == Vendor::kAmd) device.links.clear();
  }
  for (const KfdGpu& gpu : gpus) {
    const int from = gpu_of_node[gpu.node];
    const double default_rate = xgmi_rate_of(gpu.properties["gfx_target_version"]);
    for (const KfdProperties& link : read_kfd_links(gpu)) {
      const auto to = gpu_of_node.find(link["node_to"]);
      if (link["type"] != kKfdXgmi || to == gpu_of_node.end() || to->second == from) continue;
      const double rate = kfd_rate(link) > 0 ? kfd_rate(link) : default_rate;
      connect_gpus(topology, from, {to->second, rate, kfd_hops(link)});
      connect_gpus(topology, to->second, {from, rate, kfd_hops(link)});
    }
  }
  // Directory entries are read in no fixed order.
  for (Device& device : topology.devices) std::ranges::sort(device.links, {}, &Link::device);
}

}  // namespace

void add_kfd_gpus(Topology& topology, std::span<const KfdGpu> gpus) {
  if (gpus.empty()) return;
  for (const KfdGpu& gpu : gpus) {
    if (!find_gpu(topology, gpu.bus_id)) add_missing_gpu(topology, gpu);
  }
  for (Device& device : topology.devices) {
    if (device.role == Role::kGpu && device.vendor == Vendor::kAmd)
      device.hidden = std::ranges::find(gpus, device.address, &KfdGpu::bus_id) == gpus.end();
  }
  add_kfd_links(topology, gpus);
}

}  // namespace tutti::topology
