// The distances that NCCL_P2P_LEVEL names.
#pragma once

#include <cstdint>

#include "topology/path.hpp"

namespace tutti::topology {

/// From near to far. A level allows peer access over paths of that level and of all nearer levels.
enum class Level : std::uint8_t {
  kLoc,  ///< one device
  kNvl,  ///< NVLink or xGMI; RCCL calls it XGMI
  kNvb,  ///< a long route through other GPUs
  kPix,  ///< one PCIe switch
  kPxb,  ///< several PCIe switches
  kPhb,  ///< the CPUs of one NUMA node
  kSys,  ///< from one NUMA node to another
};

/// As in RCCL, two partitions of one GPU, and an xGMI route through one other GPU, count as directly linked.
constexpr Level level_of(const Path& path) {
  switch (path.kind) {
    case PathKind::kSelf:
      return Level::kLoc;
    case PathKind::kXgmi:
      return path.hops <= 2 ? Level::kNvl : Level::kNvb;
    case PathKind::kPartition:
    case PathKind::kNvlink:
    case PathKind::kNvswitch:
      return Level::kNvl;
    case PathKind::kPcieSwitch:
      return path.hops <= 2 ? Level::kPix : Level::kPxb;
    case PathKind::kHostBridge:
    case PathKind::kNode:
      return Level::kPhb;
    case PathKind::kPackage:
    case PathKind::kMachine:
      break;
  }
  return Level::kSys;
}

}  // namespace tutti::topology
