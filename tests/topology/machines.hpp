// Machines for the tests, written as hwloc would export them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/fake_machine.hpp"
#include "topology/path.hpp"

namespace tutti::topology {

void PrintTo(const Path& path, std::ostream* out);

}  // namespace tutti::topology

namespace tutti::test {

using Xml = std::string;

// As in hwloc's pci_type: class, vendor and device.
inline constexpr const char* kMi250x = "0380 [1002:740c]";
inline constexpr const char* kMi300x = "1200 [1002:74a1]";
inline constexpr const char* kRadeon = "0300 [1002:744c]";
inline constexpr const char* kV100 = "0302 [10de:1db1]";
inline constexpr const char* kEthernet = "0200 [8086:1521]";
inline constexpr const char* kConnectX = "0200 [15b3:1021]";

struct Cpu {
  const char* vendor;
  int family;
  int model;
};
inline constexpr Cpu kEpyc{"AuthenticAMD", 25, 17};
inline constexpr Cpu kBroadwell{"GenuineIntel", 6, 79};
inline constexpr Cpu kSapphireRapids{"GenuineIntel", 6, 143};

Xml info(const std::string& name, const std::string& value);

/// A PCI function. No two cards have the same bus.
Xml pci_function(int bus, int function, const char* type, double rate, const Xml& inside = "");
Xml port(double rate, const Xml& below);
Xml card(int bus, const char* type, double rate = 32, const Xml& inside = "");
Xml pcie_switch(double rate, const Xml& ports);
Xml host_bridge(const Xml& ports);

/// What drivers add inside a function. Port state 4 is active.
Xml gpu_device(int bus, const Xml& infos = "");
Xml net_device(const std::string& name);
Xml verbs_device(const std::string& name, int port_state = 4);

/// A matrix between the `gpu_device`s on `buses`.
Xml gpu_matrix(const char* name, const std::vector<int>& buses, const std::function<int(int, int)>& value);

/// Two packages that share the nodes equally. Node n has CPUs 4n to 4n + 3, and the host bridges `nodes[n]`.
Xml two_sockets(Cpu cpu, const std::vector<Xml>& nodes, const Xml& matrices = "", const Xml& unplaced = "");

topology::Topology load(const Xml& xml);

std::string dgx2_file();

/// Eight MI300X, all to all on xGMI, each on a switch with a NIC. A management port and a BMC lie beside
/// them. `gigabytes` is the rate that hwloc gives the links, or 0 for an hwloc without its RSMI plugin.
Xml instinct_server(int gigabytes = 64);

/// The GPUs of that server, for KFD.
std::vector<FakeGpu> instinct_gpus(int partitions = 1);

/// Four Radeons with small BARs, each behind the switch on its card. Their addresses alternate between the
/// sockets. The first socket has a slow Ethernet port, and the second a fast one.
Xml radeon_workstation();

/// GPUs on a host bridge each, half to a socket. `gigabytes` gives the rate of the link between two, or 0.
Xml linked_gpus(const char* type, int count, const std::function<int(int, int)>& gigabytes);

/// Four MI250X, whose eight dies have four links within a card and one or two between cards.
Xml mi250x_server();

/// Eight V100 in two cliques of four, joined in pairs. Some links are doubled.
Xml cube_mesh_server();

}  // namespace tutti::test
