// One machine, as plain data. Its parts refer to each other by their places in its lists. Rates are in GB/s
// each way, and 0 where they are not known.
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

/// By the operating system's numbers.
using CpuSet = std::set<int>;

struct Package {
  std::string model;
  CpuSet cpus;
};

struct NumaNode {
  int id = 0;  ///< the operating system's
  int package = kNone;
  CpuSet cpus;
  std::uint64_t bytes = 0;
  bool allowed = true;                   ///< by the control group
  std::vector<std::uint64_t> distances;  ///< to each node, in relative units; all 0 if unknown
};

/// The way up the PCIe tree to the next Bridge.
struct Uplink {
  int bridge = kNone;
  double rate = 0;
};

/// A host bridge, which has no uplink, or a switch. One that leads only one way counts as part of a link.
struct Bridge {
  std::string address;
  Uplink uplink;
};

/// An xGMI or NVLink connection. Both of its ends list it.
struct Link {
  int device = kNone;
  double rate = 0;
  int hops = 1;  ///< more for a route through other GPUs that AMD's driver lists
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
  int first_partition = kNone;  ///< of a partitioned GPU; that device has the links that they all share

  int package = kNone;
  int node = kNone;
  CpuSet cpus;  ///< those near it

  bool mappable = true;  ///< for all that is known, peers can reach all of its memory over PCIe
  bool hidden = false;   ///< an AMD GPU that the driver does not show to this process
  bool rdma = false;
  bool down = false;  ///< it is known to have no active port
};

/// How far the CPUs carry one PCIe device's accesses to another.
enum class PeerReach : std::uint8_t { kNowhere, kPackage, kMachine };

struct Topology {
  std::string name;
  PeerReach peer_reach = PeerReach::kNowhere;
  CpuSet allowed_cpus;  ///< to this process, or in an export to the control group that made it
  std::vector<Package> packages;
  std::vector<NumaNode> nodes;  ///< by id
  std::vector<Bridge> bridges;
  std::vector<Device> devices;  ///< by role and then address, so GPU n is device n
};

inline std::vector<int> devices_in_role(const Topology& topology, Role role) {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(topology.devices); ++i) {
    if (topology.devices[i].role == role) found.push_back(i);
  }
  return found;
}

/// By the bus id that HIP or CUDA gives, in either case of letters.
inline std::optional<int> find_gpu(const Topology& topology, std::string_view bus_id) {
  const std::string address = lower_case(bus_id);
  for (const int gpu : devices_in_role(topology, Role::kGpu)) {
    if (topology.devices[gpu].address == address) return gpu;
  }
  return std::nullopt;
}

/// The device that stands for all the partitions of a GPU. Any other device stands for itself.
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

/// The lower of two rates, or the one that is known.
inline double slower(double a, double b) { return a > 0 && b > 0 ? std::min(a, b) : std::max(a, b); }

}  // namespace tutti::topology
