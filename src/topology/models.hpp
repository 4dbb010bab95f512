// What the numbers and names of chips say about them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "topology/topology.hpp"

namespace tutti::topology {

struct PciId {
  std::uint16_t type = 0;  ///< class and subclass
  std::uint16_t vendor = 0;
  std::uint16_t device = 0;
};

Vendor vendor_of(PciId id);

/// Nothing for what takes no part in a collective.
std::optional<Role> role_of(PciId id);

/// Whether a NIC has RDMA, whatever drivers are loaded.
bool implies_rdma(PciId id);

/// Whether the driver of a GPU of this name refuses peer access over PCIe.
bool refuses_peers(std::string_view model);

/// Of one xGMI link, from KFD's `gfx_target_version`.
double xgmi_rate_of(std::uint64_t target);

/// Between the partitions of a GPU. KFD gives this rate for all GPUs that have partitions.
inline constexpr double kPartitionRate = 819.2;

/// From what CPUID says.
PeerReach peer_reach_of(std::string_view vendor, std::uint64_t family, std::uint64_t model);

}  // namespace tutti::topology
