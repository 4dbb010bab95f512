// A transport gives every rank a window that the others on its host can write. Data and signals are both
// plain stores into windows, so the algorithms do not know which transport they run on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"

namespace tutti::transport {

/// Owns this rank's window and its mappings of the others.
class Windows {
 public:
  Windows() = default;
  Windows(const Windows&) = delete;
  Windows& operator=(const Windows&) = delete;
  virtual ~Windows() = default;

  /// By rank, as this rank's device sees them. All start as zeros. Those of other hosts are null.
  std::vector<std::byte*> addresses;
};

struct Request {
  bootstrap::Session& session;
  std::size_t window_bytes;
  std::vector<std::uint64_t> processes;  ///< each rank's process_identity()
  std::span<const int> fellows;          ///< the ranks on this host
  std::optional<int> node;               ///< the NUMA node for host memory
  backend::Stream stream;                ///< for the transport's own copies
};

/// Why the ranks cannot use a transport. All of them get the same one.
struct Refusal {
  std::string reason;
};

/// Windows in device memory: mapped through IPC, or directly within a process. Collective.
std::variant<std::unique_ptr<Windows>, Refusal> connect_peer(const Request& request);

/// Windows in host memory that all ranks of a host map. Collective.
std::unique_ptr<Windows> connect_shm(const Request& request);

}  // namespace tutti::transport
