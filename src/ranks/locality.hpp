// What a rank learns from the shape of its machine.
#pragma once

#include <map>
#include <span>

#include "ofi/proxy.hpp"
#include "ranks/peer_info.hpp"
#include "topology/links.hpp"
#include "topology/path.hpp"

namespace tutti {

struct Locality {
  /// Plain data: ranks exchange it. They may see their machine differently, and must still agree.
  struct Report {
    int ring_order = 0;  ///< in the ring of its host
    topology::Links links;
    bool has_libfabric = true;
  };

  Report report;
  ofi::DeviceAffinity affinity;
  std::map<int, topology::Path> paths;  ///< to the GPU of each rank of the host
};

/// Whether anything could depend on it. To look at a machine takes a while.
bool locality_matters(std::span<const PeerInfo> infos);

/// What cannot be found out keeps its default.
Locality find_locality(std::span<const PeerInfo> infos, int rank);

}  // namespace tutti
