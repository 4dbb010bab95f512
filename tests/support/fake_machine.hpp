// A fake machine with AMD GPUs, written as KFD and hwloc would describe it.
#pragma once

#include <fmt/core.h>
#include <algorithm>

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "support/environment.hpp"
#include "support/temporary_file.hpp"

namespace tutti::test {

struct FakeGpu {
  std::string bus_id;  ///< such as 0000:c1:00.0; partition n has the function n
  int partitions = 1;
  int numa_node = 0;
  int target = 90402;  ///< gfx942
};

/// `hops` is 0 if the two GPUs are not in one hive. The rate is 0 if KFD does not know it.
struct FakeXgmi {
  int hops = 0;
  int megabytes_a_second = 0;
};

/// Gives the link between two GPUs, by their indices in the list.
using FakeWiring = std::function<FakeXgmi(int, int)>;

inline FakeXgmi no_xgmi(int /*a*/, int /*b*/) { return {}; }
inline FakeXgmi xgmi_mesh(int /*a*/, int /*b*/) { return {1, 64'000}; }

/// An hwloc export with one NUMA node, one CPU of AMD's Zen family, and no PCI tree.
inline constexpr const char* kMachineWithoutPci = R"(<topology version="2.0">
<object type="Machine" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
<object type="Package" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
<info name="CPUVendor" value="AuthenticAMD"/>
<info name="CPUFamilyNumber" value="25"/>
<object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
</object>
</object>
</topology>
)";

/// While this object exists, this process and its children discover the fake machine instead of the real one.
class FakeMachine {
 public:
  FakeMachine(const std::vector<FakeGpu>& gpus, const FakeWiring& wiring,
              const std::string& hwloc_export = kMachineWithoutPci)
      : export_("invented.xml", hwloc_export) {
    for (int gpu = 0; gpu < std::ssize(gpus); ++gpu) {
      for (int part = 0; part < gpus[gpu].partitions; ++part) nodes_.push_back({gpu, part});
    }
    for (int cpu = 0; cpu < kCpuNodes; ++cpu) write(folder_of(cpu), "cpu_cores_count 4\nsimd_count 0\n");
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      write_gpu(node, gpus[nodes_[node].gpu]);
      write_links(node, gpus, wiring);
    }
  }

  /// Makes a node's files fail to be read, as KFD does for a GPU outside the control group.
  void deny(int gpu, int partition = 0) const {
    const auto node = std::ranges::find(nodes_, Node{gpu, partition}) - nodes_.begin();
    const std::filesystem::path folder = folder_of(kCpuNodes + static_cast<int>(node));
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) files.push_back(entry);
    }
    // A folder can be opened and not read, even by root.
    for (const auto& file : files) {
      std::filesystem::remove(file);
      std::filesystem::create_directory(file);
    }
  }

 private:
  static constexpr int kCpuNodes = 8;

  struct Node {
    int gpu;
    int partition;
    bool operator==(const Node&) const = default;
  };

  [[nodiscard]] std::filesystem::path folder_of(int node) const {
    return fmt::format("{}/sys/class/kfd/kfd/topology/nodes/{}", export_.folder, node);
  }

  static void write(const std::filesystem::path& folder, const std::string& properties) {
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "properties") << properties;
  }

  void write_gpu(int node, const FakeGpu& gpu) const {
    const auto field = [&](std::size_t from_end) {
      return std::stoi(gpu.bus_id.substr(gpu.bus_id.size() - from_end), nullptr, 16);
    };
    write(folder_of(kCpuNodes + node),
          fmt::format("cpu_cores_count 0\nsimd_count {}\ngfx_target_version {}\nlocation_id {}\ndomain {}\n",
                      1216 / gpu.partitions, gpu.target,
                      field(7) << 8 | field(4) << 3 | field(1) | nodes_[node].partition,
                      field(gpu.bus_id.size())));
  }

  /// Types and weights are the driver's.
  void write_links(int node, const std::vector<FakeGpu>& gpus, const FakeWiring& wiring) const {
    int count = 0;
    const auto add = [&](int type, int to, int weight, int bandwidth) {
      write(folder_of(kCpuNodes + node) / "io_links" / std::to_string(count++),
            fmt::format("type {}\nnode_from {}\nnode_to {}\nweight {}\nmax_bandwidth {}\n", type,
                        kCpuNodes + node, to, weight, bandwidth));
    };
    const int gpu = nodes_[node].gpu;
    add(2, gpus[gpu].numa_node, 20, 32'000);
    for (int other = 0; other < std::ssize(nodes_); ++other) {
      const int peer = nodes_[other].gpu;
      if (peer == gpu) {
        if (other != node) add(11, kCpuNodes + other, 13, 819'200);
      } else if (const FakeXgmi link = wiring(gpu, peer); link.hops > 0) {
        const bool whole = gpus[std::max(gpu, peer)].partitions == 1;  // the later of the two decides
        add(11, kCpuNodes + other, whole ? 15 * link.hops : 41, whole ? link.megabytes_a_second : 0);
      }
    }
  }

  TemporaryFile export_;
  std::vector<Node> nodes_;  ///< the GPUs' KFD nodes, numbered after the CPUs'
  ScopedSetting root_{"HWLOC_FSROOT", export_.folder};
  ScopedSetting file_{"HWLOC_XMLFILE", export_.path};
  ScopedSetting components_{"HWLOC_COMPONENTS", "xml"};  // or hwloc would prefer HWLOC_FSROOT to the export
};

}  // namespace tutti::test
