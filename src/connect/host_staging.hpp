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

/// Tests give one that is faulty.
using PeerConnector = decltype(&transport::connect_peer);

struct StagingSetup : LinkSetup {
  std::size_t bytes;
  std::optional<int> node;  ///< the NUMA node for host memory
  PeerConnector connect_peer;
};

/// A rank's window in each of the two transports that it needs, and its mappings of the others.
struct HostStaging {
  transport::Mappings peer;
  transport::Mappings shared;
  /// By rank: the window that this rank writes. Its own is the one in peer memory, if it has both.
  std::vector<std::byte*> addresses;
  std::vector<std::ptrdiff_t> inbox_offsets;  ///< for Inboxes; empty unless it has both
};

/// Collective. Excludes from `access` the pairs for which peer memory fails. Throws if shared memory does.
/// The caller owns `staging` even then, since the kernel of a rank in this process may still write to them.
void connect_staging(const StagingSetup& setup, PeerAccess& access, HostStaging& staging);

/// Whether zero copy works on ordinary device memory, which is what applications register.
struct ZeroCopyTest {
  std::string problem;  ///< empty if it does
  /// Kept, since to free it would wait for the device.
  transport::Mappings buffers;
};

/// Collective, where all pairs use peer memory. `known` is what this rank has against it without a test.
void test_zero_copy(const StagingSetup& setup, const HostStaging& staging, const transport::Problems& known,
                    ZeroCopyTest& test);

}  // namespace tutti
