// Connects the ranks of each host: through peer memory where a pair has it, else through shared memory.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "connect/link_test.hpp"
#include "connect/peer_access.hpp"
#include "transport.hpp"

namespace tutti {

/// A parameter, so that tests can inject a faulty transport.
using PeerConnector = decltype(&transport::connect_peer);

struct StagingSetup : LinkSetup {
  std::size_t bytes;
  std::optional<int> numa_node;  ///< the NUMA node for host memory
  PeerConnector connect_peer;
};

/// A rank's staging buffer in each transport that the rank needs, and its mappings of its peers' buffers.
struct IntraHostStaging {
  transport::Mappings peer;
  transport::Mappings shared;
  /// By rank: the staging buffer that this rank writes to. If this rank uses both transports, its own entry
  /// is the buffer in peer memory.
  std::vector<std::byte*> addresses;
  std::vector<std::ptrdiff_t> inbox_offsets;  ///< for Inboxes; empty unless both transports are in use
};

/// Collective. Excludes from `access` the pairs for which peer memory fails. Throws if shared memory fails.
/// The caller owns `staging` even then, because a kernel of a rank in this process may still write to it.
void connect_staging(const StagingSetup& setup, PeerAccess& access, IntraHostStaging& staging);

/// Whether zero copy works on ordinary device memory, which is what applications register.
struct ZeroCopyTest {
  std::string problem;  ///< empty if zero copy works
  /// Kept after the test, because freeing device memory would wait for the device.
  transport::Mappings buffers;
};

/// Collective; call it only if all pairs use peer memory. `known_problems` are the ones that this rank has
/// found without a test.
void test_zero_copy(const StagingSetup& setup, const IntraHostStaging& staging,
                    const transport::Problems& known_problems, ZeroCopyTest& test);

}  // namespace tutti
