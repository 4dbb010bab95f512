// One machine's topology as plain data. Components refer to each other by index into the lists in Topology.
// Rates are in GB/s each way, and 0 if unknown.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace tutti::topology {

inline constexpr int kNone = -1;

/// The operating system's CPU numbers.
using CpuSet = std::set<int>;

struct Package {
  std::string model;
  CpuSet cpus;
};

struct NumaNode {
  int id = 0;  ///< the operating system's node number
  int package = kNone;
  CpuSet cpus;
  std::uint64_t bytes = 0;
  bool allowed = true;                   ///< the cgroup permits allocation here
  std::vector<std::uint64_t> distances;  ///< to each node, in relative units; all 0 if unknown
};

/// The link up the PCIe tree to the next Bridge.
struct Uplink {
  int bridge = kNone;
  double rate = 0;
};

/// A host bridge, which has no uplink, or a switch. A switch with only one branch counts as part of a link.
struct Bridge {
  std::string address;
  Uplink uplink;
};

/// An xGMI or NVLink connection. The devices at both ends list it.
struct Link {
  int device = kNone;
  double rate = 0;
  int hops = 1;  ///< more than 1 for a route through other GPUs that AMD's driver lists
};

enum class Role : std::uint8_t { kGpu, kNic, kNvswitch };
enum class Vendor : std::uint8_t { kOther, kAmd, kNvidia };

/// A PCI function, or a partition of a GPU.
struct Device {
  Role role = Role::kGpu;
  Vendor vendor = Vendor::kOther;
  std::string address;  ///< such as 0000:34:00.0
  std::string name;     ///< a GPU's model, or the name that a NIC's driver gave it
  Uplink uplink;
  std::vector<Link> links;
  int first_partition = kNone;  ///< if partitioned: the device that holds the links shared by all partitions

  int package = kNone;
  int node = kNone;
  CpuSet cpus;  ///< the CPUs near the device

  bool mappable = true;  ///< as far as is known, peers can reach all of its memory over PCIe
  bool hidden = false;   ///< an AMD GPU that the driver does not show to this process
  bool rdma = false;
  bool down = false;  ///< a NIC known to have no active port
};

/// How far the CPUs forward peer-to-peer accesses between PCIe devices.
enum class PeerReach : std::uint8_t { kNowhere, kPackage, kMachine };

struct Topology {
  std::string name;
  PeerReach peer_reach = PeerReach::kNowhere;
  CpuSet allowed_cpus;  ///< for this process; in an export, for the cgroup that wrote it
  std::vector<Package> packages;
  std::vector<NumaNode> nodes;  ///< sorted by id
  std::vector<Bridge> bridges;
  std::vector<Device> devices;  ///< sorted by role and then address, so GPU n is device n
};

inline std::vector<int> devices_in_role(const Topology& topology, Role role) {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(topology.devices); ++i) {
    if (topology.devices[i].role == role) found.push_back(i);
  }
  return found;
}

/// Finds a GPU by the bus id that HIP or CUDA reports, ignoring case.
inline std::optional<int> find_gpu(const Topology& topology, std::string_view bus_id) {
  const std::string address = lower_case(bus_id);
  for (const int gpu : devices_in_role(topology, Role::kGpu)) {
    if (topology.devices[gpu].address == address) return gpu;
  }
  return std::nullopt;
}

/// The device that represents all partitions of a GPU. For an unpartitioned device, `device` itself.
inline int whole_gpu(const Topology& topology, int device) {
  const int first = topology.devices.at(device).first_partition;
  return first == kNone ? device : first;
}

/// The bridges above a device, from the nearest to the host bridge.
inline std::vector<int> bridges_above(const Topology& topology, const Device& device) {
  std::vector<int> found;
  for (int i = device.uplink.bridge; i != kNone; i = topology.bridges[i].uplink.bridge) found.push_back(i);
  return found;
}

/// The lower of two rates, ignoring one that is unknown (0).
inline double slower(double a, double b) { return a > 0 && b > 0 ? std::min(a, b) : std::max(a, b); }

}  // namespace tutti::topology
