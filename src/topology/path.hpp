// Finds the path between two devices.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

#include "topology/topology.hpp"

namespace tutti::topology {

/// From near to far. PCIe kinds are named after the smallest component that contains both ends.
enum class PathKind : std::uint8_t {
  kSelf,
  kPartition,
  kXgmi,
  kNvlink,
  kNvswitch,
  kPcieSwitch,
  kHostBridge,
  kNode,
  kPackage,
  kMachine,
};

inline constexpr std::array<std::string_view, 10> kPathKindNames{
    "same device", "same GPU",         "xGMI",           "NVLink",       "NVSwitch",
    "PCIe switch", "same host bridge", "same NUMA node", "same package", "across packages"};

constexpr std::string_view name_of(PathKind kind) {
  return kPathKindNames.at(static_cast<std::size_t>(kind));
}
constexpr bool is_pcie(PathKind kind) { return kind >= PathKind::kPcieSwitch; }

struct Path {
  PathKind kind = PathKind::kSelf;
  int hops = 0;             ///< links crossed; everything between two host bridges counts as one
  double rate = 0;          ///< of the slowest link whose rate is known
  bool peer_access = true;  ///< expected to work; the driver may still refuse

  auto operator<=>(const Path&) const = default;
};

/// Symmetric in `from` and `to`.
Path find_path(const Topology& topology, int from, int to);

/// The total rate of a GPU's links to NVSwitches.
double nvswitch_rate(const Topology& topology, int gpu);

}  // namespace tutti::topology
