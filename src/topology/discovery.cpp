// Converts hwloc's objects to a Topology. No other file includes hwloc.

#include "topology/discovery.hpp"

#include <hwloc.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <tuple>

#include "support/error.hpp"
#include "topology/amd_driver.hpp"
#include "topology/export_file.hpp"
#include "topology/models.hpp"

namespace tutti::topology {
namespace {

using Hwloc = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Objects = std::vector<hwloc_obj_t>;

void load_this_machine(hwloc_topology_t hwloc) {
  // These plugins would open X displays and start OpenCL, and report nothing that Tutti needs.
  for (const char* plugin : {"gl", "opencl"})
    hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, plugin);
  if (hwloc_topology_load(hwloc) != 0) fail_system("examine this machine with hwloc");
}

void load_export(hwloc_topology_t hwloc, const std::string& path) {
  const std::string xml = read_export(path);
  const int size = static_cast<int>(xml.size()) + 1;
  if (hwloc_topology_set_xmlbuffer(hwloc, xml.c_str(), size) == 0 && hwloc_topology_load(hwloc) == 0) return;
  reject_export(path, xml.starts_with("<topology version=\"3.")
                          ? "is in hwloc 3's format; export it with `lstopo --export-xml-flags v2`"
                          : "is damaged; HWLOC_XML_VERBOSE=1 may say where");
}

Hwloc load(const std::string& path) {
  hwloc_topology_t fresh = nullptr;
  if (hwloc_topology_init(&fresh) != 0) fail_system("start hwloc");
  Hwloc hwloc(fresh, hwloc_topology_destroy);
  hwloc_topology_set_flags(fresh,
                           HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  hwloc_topology_set_io_types_filter(fresh, HWLOC_TYPE_FILTER_KEEP_ALL);
  path.empty() ? load_this_machine(fresh) : load_export(fresh, path);
  return hwloc;
}

Objects objects_of(hwloc_topology_t hwloc, hwloc_obj_type_t type) {
  Objects objects;
  for (hwloc_obj_t next = nullptr; (next = hwloc_get_next_obj_by_type(hwloc, type, next)) != nullptr;)
    objects.push_back(next);
  return objects;
}

int index_of(const Objects& objects, hwloc_obj_t object) {
  const auto found = std::ranges::find(objects, object);
  return found == objects.end() ? kNone : static_cast<int>(found - objects.begin());
}

std::string_view or_empty(const char* text) { return text != nullptr ? text : ""; }

std::string_view info(hwloc_obj_t object, const char* name) {
  return or_empty(hwloc_obj_get_info_by_name(object, name));
}

/// An info attribute as a number, or 0 if it is missing. A trailing unit is ignored.
std::uint64_t number(hwloc_obj_t object, const char* name) {
  return std::strtoull(std::string(info(object, name)).c_str(), nullptr, 10);
}

/// One of hwloc's distance matrices. If hwloc has no matrix of that name, all values are 0.
class Matrix {
 public:
  Matrix(hwloc_topology_t hwloc, const char* name) {
    unsigned count = 1;
    hwloc_distances_s* matrix = nullptr;
    if (hwloc_distances_get_by_name(hwloc, name, &count, &matrix, 0) != 0 || count == 0) return;
    const auto end_at = [&](unsigned i) {
      hwloc_obj_t object = matrix->objs[i];
      return object->type == HWLOC_OBJ_OS_DEVICE ? object->parent : object;
    };
    for (unsigned i = 0; i < matrix->nbobjs * matrix->nbobjs; ++i)
      values_.try_emplace({end_at(i / matrix->nbobjs), end_at(i % matrix->nbobjs)}, matrix->values[i]);
    hwloc_distances_release(hwloc, matrix);
  }

  /// The greater of the two directions, or 0 if unknown. A GPU is identified by its PCI device.
  [[nodiscard]] std::uint64_t between(hwloc_obj_t a, hwloc_obj_t b) const {
    return std::max(at(a, b), at(b, a));
  }

 private:
  [[nodiscard]] std::uint64_t at(hwloc_obj_t from, hwloc_obj_t to) const {
    const auto found = values_.find({from, to});
    return found == values_.end() ? 0 : found->second;
  }

  std::map<std::pair<hwloc_obj_t, hwloc_obj_t>, std::uint64_t> values_;
};

PciId id_of(hwloc_obj_t device) {
  return {device->attr->pcidev.class_id, device->attr->pcidev.vendor_id, device->attr->pcidev.device_id};
}

/// hwloc recognizes an NVSwitch by the links that lead to it, even if its PCI ids cannot be read.
std::optional<Role> role_of_object(hwloc_obj_t device) {
  return or_empty(device->subtype) == "NVSwitch" ? Role::kNvswitch : role_of(id_of(device));
}

bool is_host_bridge(hwloc_obj_t object) {
  return object->type == HWLOC_OBJ_BRIDGE && object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST;
}

/// The PCI attributes of a device, or of a bridge other than a host bridge.
const auto& pci_of(hwloc_obj_t object) {
  return object->type == HWLOC_OBJ_BRIDGE ? object->attr->bridge.upstream.pci : object->attr->pcidev;
}

std::string address_of(hwloc_obj_t object) {
  if (is_host_bridge(object)) {
    const auto& below = object->attr->bridge.downstream.pci;
    return fmt::format("{:04x}:{:02x}", below.domain, below.secondary_bus);
  }
  const auto& pci = pci_of(object);
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func);
}

Objects devices_with_roles(hwloc_topology_t hwloc) {
  Objects devices = objects_of(hwloc, HWLOC_OBJ_PCI_DEVICE);
  std::erase_if(devices, [](hwloc_obj_t device) { return !role_of_object(device); });
  std::ranges::sort(devices, {}, [](hwloc_obj_t device) {
    const auto& pci = pci_of(device);
    return std::tuple{role_of_object(device), pci.domain, pci.bus, pci.dev, pci.func};
  });
  return devices;
}

/// The host bridges above `devices`, and the switches at which the paths to the devices branch. hwloc
/// shows each port as a bridge: a switch is a bridge with bridges below it, and a port is a bridge with a
/// card's functions below it.
Objects forks_above(const Objects& devices) {
  Objects forks;
  std::map<hwloc_obj_t, hwloc_obj_t> first_child;
  for (hwloc_obj_t device : devices) {
    for (hwloc_obj_t branch = device; branch->parent->type == HWLOC_OBJ_BRIDGE; branch = branch->parent) {
      const bool diverges =
          first_child.try_emplace(branch->parent, branch).first->second != branch && branch != device;
      if ((diverges || is_host_bridge(branch->parent)) && index_of(forks, branch->parent) == kNone)
        forks.push_back(branch->parent);
    }
  }
  return forks;
}

Uplink uplink_of(hwloc_obj_t object, const Objects& forks) {
  Uplink uplink;
  while (uplink.bridge == kNone && hwloc_obj_type_is_io(object->type) != 0 && !is_host_bridge(object)) {
    uplink.rate = slower(uplink.rate, pci_of(object).linkspeed);
    object = object->parent;
    uplink.bridge = index_of(forks, object);
  }
  return uplink;
}

CpuSet cpus_in(hwloc_topology_t hwloc, hwloc_const_cpuset_t set) {
  CpuSet cpus;
  for (hwloc_obj_t cpu : objects_of(hwloc, HWLOC_OBJ_PU)) {
    if (hwloc_bitmap_isset(set, cpu->os_index) != 0) cpus.insert(static_cast<int>(cpu->os_index));
  }
  return cpus;
}

CpuSet allowed_cpus(hwloc_topology_t hwloc) {
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> bound(hwloc_bitmap_alloc(),
                                                                            hwloc_bitmap_free);
  const bool known = hwloc_topology_is_thissystem(hwloc) != 0 &&
                     hwloc_get_cpubind(hwloc, bound.get(), HWLOC_CPUBIND_PROCESS) == 0;
  return cpus_in(hwloc, known ? bound.get() : hwloc_topology_get_allowed_cpuset(hwloc));
}

int package_with(const Topology& topology, const CpuSet& cpus) {
  for (int i = 0; i < std::ssize(topology.packages) && !cpus.empty(); ++i) {
    if (std::ranges::includes(topology.packages[i].cpus, cpus)) return i;
  }
  return kNone;
}

/// The first NUMA node near `device`, because HBM and CXL nodes come after the DRAM node of the same CPUs.
/// kNone if the firmware does not even report the device's package.
int node_near(const Topology& topology, const Device& device) {
  for (int i = 0; i < std::ssize(topology.nodes); ++i) {
    const CpuSet& cpus = topology.nodes[i].cpus;
    if (std::ranges::find_first_of(cpus, device.cpus) == cpus.end()) continue;
    return device.package != kNone || std::ranges::includes(cpus, device.cpus) ? i : kNone;
  }
  return kNone;
}

void add_packages(hwloc_topology_t hwloc, Topology& topology) {
  for (hwloc_obj_t package : objects_of(hwloc, HWLOC_OBJ_PACKAGE)) {
    topology.packages.push_back({std::string(info(package, "CPUModel")), cpus_in(hwloc, package->cpuset)});
    topology.peer_reach = peer_reach_of(info(package, "CPUVendor"), number(package, "CPUFamilyNumber"),
                                        number(package, "CPUModelNumber"));
  }
}

void add_nodes(hwloc_topology_t hwloc, Topology& topology) {
  const Matrix latencies(hwloc, "NUMALatency");
  Objects objects = objects_of(hwloc, HWLOC_OBJ_NUMANODE);
  std::ranges::sort(objects, {}, &hwloc_obj::os_index);
  for (hwloc_obj_t object : objects) {
    NumaNode& node = topology.nodes.emplace_back();
    node.id = static_cast<int>(object->os_index);
    node.cpus = cpus_in(hwloc, object->cpuset);
    node.package = package_with(topology, node.cpus);
    node.bytes = object->attr->numanode.local_memory;
    node.allowed = hwloc_bitmap_isset(hwloc_topology_get_allowed_nodeset(hwloc), object->os_index) != 0;
    for (hwloc_obj_t other : objects) node.distances.push_back(latencies.between(object, other));
  }
}

/// Adds the details from hwloc's vendor plugins, if those are present.
void describe_gpu(hwloc_obj_t object, Device& gpu) {
  gpu.name = info(object, "PCIDevice");
  for (hwloc_obj_t child = object->io_first_child; child != nullptr; child = child->next_sibling) {
    if (!info(child, "GPUModel").empty()) gpu.name = info(child, "GPUModel");
    const std::uint64_t visible = number(child, "RSMIVisibleVRAMSize");
    if (visible > 0 && visible < number(child, "RSMIVRAMSize")) gpu.mappable = false;
  }
  if (refuses_peers(gpu.name)) gpu.mappable = false;
}

/// A NIC takes the name of its RDMA device if it has one, and otherwise that of its first interface.
void describe_nic(hwloc_obj_t object, Device& nic) {
  constexpr std::uint64_t kActive = 4;
  nic.rdma = implies_rdma(id_of(object));
  for (hwloc_obj_t child = object->io_first_child; child != nullptr; child = child->next_sibling) {
    if (child->type != HWLOC_OBJ_OS_DEVICE) continue;
    const bool verbs = child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
    if (verbs || nic.name.empty()) nic.name = or_empty(child->name);
    if (verbs || or_empty(child->subtype) == "Slingshot") nic.rdma = true;
    if (const std::uint64_t state = number(child, "Port1State"); state != 0)
      nic.down = state != kActive && number(child, "Port2State") != kActive;
  }
}

void add_devices(hwloc_topology_t hwloc, const Objects& objects, Topology& topology) {
  const Objects forks = forks_above(objects);
  for (hwloc_obj_t fork : forks) topology.bridges.push_back({address_of(fork), uplink_of(fork, forks)});
  for (hwloc_obj_t object : objects) {
    Device& device = topology.devices.emplace_back();
    device.role = role_of_object(object).value_or(device.role);
    device.vendor = vendor_of(id_of(object));
    device.address = address_of(object);
    device.uplink = uplink_of(object, forks);
    device.cpus = cpus_in(hwloc, hwloc_get_non_io_ancestor_obj(hwloc, object)->cpuset);
    device.package = package_with(topology, device.cpus);
    device.node = node_near(topology, device);
    if (device.role == Role::kGpu) describe_gpu(object, device);
    if (device.role == Role::kNic) describe_nic(object, device);
  }
}

/// hwloc reports MB/s. It also lists AMD GPUs that are connected only through a third, which are skipped.
void add_links(hwloc_topology_t hwloc, const Objects& objects, Topology& topology) {
  const Matrix nvlink(hwloc, "NVLinkBandwidth");
  const Matrix xgmi(hwloc, "XGMIBandwidth");
  const Matrix xgmi_hops(hwloc, "XGMIHops");
  for (int a = 0; a < std::ssize(objects); ++a) {
    for (int b = 0; b < std::ssize(objects); ++b) {
      if (a == b || xgmi_hops.between(objects[a], objects[b]) > 1) continue;
      const std::uint64_t rate =
          nvlink.between(objects[a], objects[b]) + xgmi.between(objects[a], objects[b]);
      if (rate > 0) topology.devices[a].links.push_back({b, static_cast<double>(rate) / 1000});
    }
  }
}

}  // namespace

Topology discover(const std::string& path) {
  const Hwloc hwloc = load(path);
  hwloc_obj_t root = hwloc_get_root_obj(hwloc.get());
  Topology topology{.name = std::string(info(root, "DMIProductName")),
                    .allowed_cpus = allowed_cpus(hwloc.get())};
  add_packages(hwloc.get(), topology);
  add_nodes(hwloc.get(), topology);
  const Objects devices = devices_with_roles(hwloc.get());
  add_devices(hwloc.get(), devices, topology);
  add_links(hwloc.get(), devices, topology);
  if (path.empty()) add_kfd_gpus(topology, read_kfd_gpus(kfd_nodes()));
  return topology;
}

}  // namespace tutti::topology
