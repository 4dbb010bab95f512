// An intra-host transport gives every rank a staging buffer that the other ranks on its host can write. Data
// and flags are both plain stores into staging, so the algorithms do not depend on the transport.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"
#include "support/shared_memory.hpp"

namespace tutti::transport {

/// By peer: why the transport cannot be used with that peer. An empty string means that the user disabled it.
using Problems = std::map<int, std::string>;

/// A rank's own staging buffer, and its mappings of its peers' staging buffers.
struct Mappings {
  /// Device addresses by rank; null where not mapped. Every buffer starts zeroed.
  std::vector<std::byte*> addresses;
  Problems problems;  ///< for the requested ranks that could not be mapped

  std::vector<Attachment> segments;
  std::vector<backend::Memory> memory;  ///< released before `segments`
};

struct Request {
  bootstrap::Session& session;
  /// The ranks whose staging to map, including this rank. Empty if this rank needs no staging.
  std::vector<int> ranks;
  std::vector<std::uint64_t> processes;  ///< each rank's process_identity()
};

/// Collective. Staging in device memory, mapped through IPC, or used directly within a process. `own` is
/// this rank's staging buffer.
Mappings connect_peer(const Request& request, backend::Memory own);

/// Collective. Staging in shared host memory, preferably on NUMA node `numa_node`.
Mappings connect_shm(const Request& request, std::size_t bytes, std::optional<int> numa_node);

}  // namespace tutti::transport
