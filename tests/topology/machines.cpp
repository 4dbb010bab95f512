#include "topology/machines.hpp"

#include <fmt/core.h>

#include <string_view>

#include "programs/shell.hpp"
#include "support/temporary_file.hpp"
#include "topology/discovery.hpp"

namespace tutti::topology {

void PrintTo(const Path& path, std::ostream* out) {
  *out << name_of(path.kind) << ", " << path.hops << " hops, " << path.rate << " GB/s, peer "
       << path.peer_access;
}

}  // namespace tutti::topology

namespace tutti::test {
namespace {

constexpr int kCpusInNode = 4;

/// The hwloc index of the GPU on `bus`, above the indices that hwloc gives to other objects.
int gpu_number(int bus) { return 100'000 + bus; }

Xml object(std::string_view type, const std::string& attributes, const Xml& inside = "") {
  return fmt::format("<object type=\"{}\" {}>\n{}</object>\n", type, attributes, inside);
}

std::string sets(unsigned cpus, unsigned nodes) {
  return fmt::format(R"(cpuset="{0:#x}" complete_cpuset="{0:#x}" nodeset="{1:#x}" complete_nodeset="{1:#x}")",
                     cpus, nodes);
}

std::string sets_of_nodes(int first, int count) {
  const auto bits = [](int from, int many) { return static_cast<unsigned>(((1ULL << many) - 1) << from); };
  return sets(bits(first * kCpusInNode, count * kCpusInNode), bits(first, count));
}

Xml numa_node(int id, const Xml& host_bridges) {
  Xml inside = object(
      "NUMANode", fmt::format(R"(os_index="{}" {} local_memory="68719476736")", id, sets_of_nodes(id, 1)));
  for (int cpu = id * kCpusInNode; cpu < (id + 1) * kCpusInNode; ++cpu)
    inside += object("PU", fmt::format(R"(os_index="{}" {})", cpu, sets(1U << cpu, 1U << id)));
  return object("Group", sets_of_nodes(id, 1), inside + host_bridges);
}

std::string pci_attributes(int bus, int function, const char* type, double rate) {
  return fmt::format(R"(pci_busid="0000:{:02x}:00.{}" pci_type="{} [0000:0000] 00" pci_link_speed="{}")", bus,
                     function, type, rate);
}

Xml element_with_length(std::string_view tag, const std::string& text) {
  return fmt::format("<{0} length=\"{1}\">{2}</{0}>\n", tag, text.size(), text);
}

/// "06x2" is a double link between GPUs 0 and 6.
std::function<int(int, int)> wired(std::vector<std::string_view> links, int gigabytes) {
  return [links = std::move(links), gigabytes](int a, int b) {
    const std::string ends = fmt::format("{}{}", std::min(a, b), std::max(a, b));
    for (const std::string_view link : links) {
      if (link.starts_with(ends)) return (link.back() - '0') * gigabytes;
    }
    return 0;
  };
}

}  // namespace

Xml info(const std::string& name, const std::string& value) {
  return fmt::format("<info name=\"{}\" value=\"{}\"/>\n", name, value);
}

Xml pci_function(int bus, int function, const char* type, double rate, const Xml& inside) {
  return object("PCIDev", pci_attributes(bus, function, type, rate), inside);
}

Xml port(double rate, const Xml& below) {
  return object(
      "Bridge",
      R"(bridge_type="1-1" bridge_pci="0000:[00-ff]" )" + pci_attributes(0, 0, "0604 [1000:c030]", rate),
      below);
}

Xml card(int bus, const char* type, double rate, const Xml& inside) {
  return port(rate, pci_function(bus, 0, type, rate, inside));
}

Xml pcie_switch(double rate, const Xml& ports) { return port(rate, port(rate, ports)); }

Xml host_bridge(const Xml& ports) {
  return object("Bridge", R"(bridge_type="0-1" bridge_pci="0000:[00-ff]")", ports);
}

Xml gpu_device(int bus, const Xml& infos) {
  return object("OSDev", fmt::format(R"(gp_index="{}" name="gpu{}" osdev_type="1")", gpu_number(bus), bus),
                infos);
}

Xml net_device(const std::string& name) {
  return object("OSDev", fmt::format(R"(name="{}" osdev_type="2")", name));
}

Xml verbs_device(const std::string& name, int port_state) {
  return net_device("net_" + name) + object("OSDev", fmt::format(R"(name="{}" osdev_type="3")", name),
                                            info("Port1State", std::to_string(port_state)));
}

Xml gpu_matrix(const char* name, const std::vector<int>& buses, const std::function<int(int, int)>& value) {
  std::string indexes;
  std::string values;
  for (int a = 0; a < std::ssize(buses); ++a) {
    indexes += fmt::format("{} ", gpu_number(buses[a]));
    for (int b = 0; b < std::ssize(buses); ++b) values += fmt::format("{} ", value(a, b));
  }
  return fmt::format(
      "<distances2 type=\"OSDev\" nbobjs=\"{}\" kind=\"9\" name=\"{}\" indexing=\"gp\">\n{}{}</distances2>\n",
      buses.size(), name, element_with_length("indexes", indexes), element_with_length("u64values", values));
}

Xml two_sockets(Cpu cpu, const std::vector<Xml>& nodes, const Xml& matrices, const Xml& unplaced) {
  const int each = static_cast<int>(nodes.size()) / 2;
  Xml packages;
  for (const int first : {0, each}) {
    Xml inside = info("CPUVendor", cpu.vendor) + info("CPUFamilyNumber", std::to_string(cpu.family)) +
                 info("CPUModelNumber", std::to_string(cpu.model));
    for (int id = first; id < first + each; ++id) inside += numa_node(id, nodes[id]);
    packages += object("Package", sets_of_nodes(first, each), inside);
  }
  return fmt::format("<topology version=\"2.0\">\n{}{}</topology>\n",
                     object("Machine", sets_of_nodes(0, 2 * each), packages + unplaced), matrices);
}

topology::Topology load(const Xml& xml) { return topology::discover(TemporaryFile("machine.xml", xml).path); }

std::string dgx2_file() { return built("share/dgx2.xml"); }

Xml instinct_server(int gigabytes) {
  std::vector<Xml> nodes(2);
  nodes[0] = host_bridge(card(1, kEthernet, 2, net_device("eno1")) + card(2, "0300 [1a03:2000]", 0.5));
  std::vector<int> buses;
  for (int i = 0; i < 8; ++i) {
    const int bus = buses.emplace_back(16 * (i + 1));
    nodes[i / 4] += host_bridge(
        pcie_switch(64, card(bus, kMi300x, 64, gpu_device(bus, info("GPUModel", "MI300X"))) +
                            card(bus + 1, kConnectX, 64, verbs_device(fmt::format("mlx5_{}", 7 - i)))));
  }
  const auto rate = [&](int a, int b) { return a == b ? 1'000'000 : 1000 * gigabytes; };
  return two_sockets(kEpyc, nodes, gigabytes == 0 ? "" : gpu_matrix("XGMIBandwidth", buses, rate));
}

std::vector<FakeGpu> instinct_gpus(int partitions) {
  std::vector<FakeGpu> gpus;
  for (int i = 0; i < 8; ++i) gpus.push_back({fmt::format("0000:{}0:00.0", i + 1), partitions, i / 4});
  return gpus;
}

Xml radeon_workstation() {
  const auto radeon = [](int bus, double slot_rate) {
    const Xml memory = info("RSMIVRAMSize", "25149440") + info("RSMIVisibleVRAMSize", "262144");
    return pcie_switch(slot_rate, card(bus, kRadeon, 32, gpu_device(bus, memory)));
  };
  return two_sockets(
      kEpyc,
      {host_bridge(radeon(0x10, 16) + radeon(0x30, 16) + card(0x31, kEthernet, 1, net_device("eno1"))),
       host_bridge(radeon(0x20, 16) + radeon(0x40, 8) + card(0x41, kEthernet, 8, net_device("ens2")))});
}

Xml linked_gpus(const char* type, int count, const std::function<int(int, int)>& gigabytes) {
  std::vector<Xml> nodes(2);
  std::vector<int> buses;
  for (int bus = 1; bus <= count; ++bus) {
    nodes[bus <= count / 2 ? 0 : 1] += host_bridge(card(bus, type, 16, gpu_device(bus)));
    buses.push_back(bus);
  }
  const char* name = std::string_view(type) == kV100 ? "NVLinkBandwidth" : "XGMIBandwidth";
  return two_sockets(kBroadwell, nodes,
                     gpu_matrix(name, buses, [&](int a, int b) { return 1000 * gigabytes(a, b); }));
}

Xml mi250x_server() {
  return linked_gpus(
      kMi250x, 8,
      wired({"01x4", "23x4", "45x4", "67x4", "06x2", "24x2", "02x1", "13x1", "15x1", "37x1", "46x1", "57x1"},
            50));
}

Xml cube_mesh_server() {
  return linked_gpus(kV100, 8,
                     wired({"01x1", "02x1", "03x2", "12x2", "13x1", "23x2", "45x1", "46x1", "47x2", "56x2",
                            "57x1", "67x2", "04x2", "15x2", "26x1", "37x1"},
                           25));
}

}  // namespace tutti::test
