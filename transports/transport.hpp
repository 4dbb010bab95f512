// A transport gives every rank a window that the others on its host can write. Data and signals are both
// plain stores into windows, so the algorithms do not know which transport they run on.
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

/// By peer: why a rank cannot use a transport with it. An empty text says that the user has asked for that.
using Problems = std::map<int, std::string>;

/// A rank's window, and its mappings of the others.
struct Mappings {
  /// By rank, as this rank's device sees them. All start as zeros. Those that are not mapped are null.
  std::vector<std::byte*> addresses;
  Problems problems;  ///< of those that were asked for and could not be mapped

  std::vector<Attachment> segments;
  std::vector<backend::Memory> memory;  ///< released before `segments`
};

struct Request {
  bootstrap::Session& session;
  std::vector<int> ranks;  ///< whose windows to map, this rank's among them; none if it needs no window
  std::vector<std::uint64_t> processes;  ///< each rank's process_identity()
};

/// Windows in device memory, of which `own` is this rank's: mapped through IPC, or directly within a process.
/// Collective.
Mappings connect_peer(const Request& request, backend::Memory own);

/// Windows in host memory, near NUMA node `node`. Collective.
Mappings connect_shm(const Request& request, std::size_t bytes, std::optional<int> node);

}  // namespace tutti::transport
