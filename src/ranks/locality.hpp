// What a rank learns from its machine's topology: ring order, paths to peers, and the nearest CPUs and NIC.
#pragma once

#include <map>
#include <span>

#include "ofi/proxy.hpp"
#include "ranks/peer_info.hpp"
#include "topology/level.hpp"
#include "topology/links.hpp"
#include "topology/path.hpp"

namespace tutti {

struct Locality {
  /// Plain data: ranks exchange it, because they may see the machine differently and must still agree.
  struct Report {
    int ring_order = 0;  ///< the rank's position in the ring of its host
    topology::Links links;
    bool has_libfabric = true;
  };

  Report report;
  ofi::DeviceAffinity affinity;
  std::map<int, topology::Path> paths;  ///< to the GPU of each rank of the host
  std::vector<int> gpus;  ///< the topology's device index of each rank of the host; empty without a topology
  std::size_t own_index = 0;  ///< in `gpus`
};

/// Whether the ranks span several devices or hosts. If not, the slow topology discovery can be skipped.
bool locality_matters(std::span<const PeerInfo> infos);

/// A field that cannot be determined keeps its default.
Locality find_locality(std::span<const PeerInfo> infos, int rank);

struct NearestNic {
  std::string address;      ///< on PCI; empty if unknown
  bool has_access = false;  ///< to the GPU's memory, within NCCL_NET_GDR_LEVEL
};

/// The rank's NIC among those at the PCI addresses `usable`.
NearestNic find_nearest_nic(const Locality& locality, std::span<const std::string> usable,
                            topology::Level gdr_level);

}  // namespace tutti
