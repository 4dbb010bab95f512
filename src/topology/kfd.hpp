// Reads the GPU topology that KFD, the compute part of AMD's driver, publishes in sysfs.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace tutti {

/// The `properties` file of a KFD node or link.
class KfdProperties {
 public:
  explicit KfdProperties(const std::filesystem::path& folder) {
    std::ifstream file(folder / "properties");
    for (std::string name; file >> name;) file >> values_[name];
  }

  /// 0 if this kernel has no such property, or the file cannot be read.
  std::uint64_t operator[](const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? 0 : found->second;
  }

 private:
  std::map<std::string, std::uint64_t> values_;
};

/// A GPU, or a partition of one.
struct KfdGpu {
  std::uint64_t node = 0;  ///< the KFD node id, as in a link's `node_to`
  std::string bus_id;      ///< as HIP reports it: a partition's number replaces the PCI function
  KfdProperties properties;
  std::filesystem::path folder;
};

/// The directory of KFD's nodes. As in hwloc, HWLOC_FSROOT replaces the root directory.
inline std::filesystem::path kfd_nodes() {
  const char* root = std::getenv("HWLOC_FSROOT");
  return std::string(root != nullptr ? root : "") + "/sys/class/kfd/kfd/topology/nodes";
}

/// Sorted by bus id; empty without the driver. KFD hides GPUs that the cgroup denies to this process.
inline std::vector<KfdGpu> read_kfd_gpus(const std::filesystem::path& nodes) {
  std::vector<KfdGpu> gpus;
  std::error_code absent;
  for (const std::filesystem::path& folder : std::filesystem::directory_iterator(nodes, absent)) {
    const KfdProperties properties(folder);
    if (properties["simd_count"] == 0) continue;
    const std::uint64_t location = properties["location_id"];
    gpus.push_back({std::strtoull(folder.filename().c_str(), nullptr, 10),
                    fmt::format("{:04x}:{:02x}:{:02x}.{}", properties["domain"], location >> 8,
                                location >> 3 & 31, location & 7),
                    properties, folder});
  }
  std::ranges::sort(gpus, {}, &KfdGpu::bus_id);
  return gpus;
}

/// The GPU's `io_links`: one to its CPU, and one to each other GPU or partition in its xGMI hive.
inline std::vector<KfdProperties> read_kfd_links(const KfdGpu& gpu) {
  std::vector<KfdProperties> links;
  std::error_code absent;
  for (const auto& folder : std::filesystem::directory_iterator(gpu.folder / "io_links", absent))
    links.emplace_back(folder);
  return links;
}

}  // namespace tutti
