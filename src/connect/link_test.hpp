// Tests the links within a host before any collective relies on them (kernels: algorithms/link_test.hpp).
//
// A link may claim to work and yet lose writes, as behind a misconfigured IOMMU or PCIe switch. Its memory
// may also be cached, so that a poll never sees a flag, or a flag may overtake its data.
#pragma once

#include <span>

#include "layout/link_test.hpp"
#include "plan/placement.hpp"
#include "ranks/peer_info.hpp"
#include "transport.hpp"

namespace tutti {

/// What a rank needs to test its links to the other ranks of its communicator.
struct LinkSetup {
  bootstrap::Session& session;
  std::span<const PeerInfo> infos;
  const Placement& placement;
  backend::Stream stream;  ///< the rank's internal stream
  /// A timeout may only mean that the two kernels did not run at the same time. So a timeout fails a link
  /// only if there is another transport to fall back on.
  bool timeout_is_failure = true;
};

/// Collective. Tests the links to `peers`, each of which must list this rank too, and zeroes the staging
/// buffers again. If `buffers` is given (one LinkTest::Buffer per rank of the host), the data goes through
/// them. Returns the faults that this rank has seen. Every wait has a deadline.
transport::Problems test_links(const LinkSetup& setup, std::span<const int> peers,
                               const transport::Mappings& staging,
                               const transport::Mappings* buffers = nullptr);

}  // namespace tutti
