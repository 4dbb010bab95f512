// What a rank learns from the shape of its machine.
#pragma once

#include <map>
#include <span>

#include "ofi/proxy.hpp"
#include "ranks/peer_info.hpp"
#include "topology/links.hpp"
#include "topology/path.hpp"

namespace tutti {

struct Site {
  /// Plain data: ranks exchange it. They may see their machine differently, and must still agree.
  struct Report {
    int turn = 0;  ///< in the ring of its host
    topology::Links links;
    bool has_libfabric = true;
  };

  Report report;
  ofi::Vicinity vicinity;
  std::map<int, topology::Path> paths;  ///< to the GPU of each rank of the host
};

/// Whether anything could depend on it. To look at a machine takes a while.
bool site_matters(std::span<const Member> members);

/// What cannot be found out keeps its default.
Site survey_site(std::span<const Member> members, int rank);

}  // namespace tutti
