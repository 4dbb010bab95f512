// A link may claim to work and yet lose writes, as behind an IOMMU or a PCIe switch that is set up badly. Its
// memory may be cached, so that a poll never sees a flag, or a flag may overtake its data. So before a
// collective relies on a link, kernels try it (algorithms/link_test.hpp).
#pragma once

#include <span>

#include "layout/link_test.hpp"
#include "plan/placement.hpp"
#include "ranks/peer_info.hpp"
#include "transport.hpp"

namespace tutti {

/// A rank, and the others of its communicator.
struct LinkSetup {
  bootstrap::Session& session;
  std::span<const PeerInfo> infos;
  const Placement& placement;
  backend::Stream stream;  ///< the rank's own
  /// A timeout may only mean that the two kernels did not run at the same time. So it counts against a link
  /// only where there is another to fall back on.
  bool timeouts_count = true;
};

/// Collective. Tests the links to `peers`, who must name this rank too, and leaves the windows zero again.
/// With `buffers`, of a LinkTest::Buffer for each rank of the host, the data goes through those. Returns the
/// faults that this rank has seen. Every wait has a deadline.
transport::Problems test_links(const LinkSetup& setup, std::span<const int> peers,
                               const transport::Mappings& staging,
                               const transport::Mappings* buffers = nullptr);

}  // namespace tutti
