// Hardware properties inferred from PCI ids, model names and CPUID.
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

/// Returns nullopt for a device that takes no part in collectives.
std::optional<Role> role_of(PciId id);

/// Whether the PCI class alone shows that a NIC has RDMA, whichever drivers are loaded.
bool implies_rdma(PciId id);

/// Whether the driver refuses peer access over PCIe for this GPU model.
bool refuses_peers(std::string_view model);

/// The rate of one xGMI link in GB/s. `target` is KFD's `gfx_target_version`.
double xgmi_rate_of(std::uint64_t target);

/// GB/s between the partitions of one GPU. KFD reports this rate for all GPUs that have partitions.
inline constexpr double kPartitionRate = 819.2;

/// The arguments come from CPUID.
PeerReach peer_reach_of(std::string_view vendor, std::uint64_t family, std::uint64_t model);

}  // namespace tutti::topology
