// The server of unique ids: a thread that listens on sockets and passes records among the connected ranks.
#pragma once

#include <chrono>
#include <cstdint>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// Where the ranks that will use a unique id may be. An interface that the settings name overrides this.
enum class Scope : std::uint8_t { kLoopback, kAnyMachine };

/// Creates a unique id and serves its exchange until all ranks have connected and disconnected, or for 30 s
/// after a failure. Ids with the same addresses share one server, which stops listening once all are used.
BootstrapHandle open_rendezvous(const SocketSettings& network, Scope scope = Scope::kLoopback);

/// Implements ncclGetUniqueId: calls open_rendezvous(), or names NCCL_COMM_ID, where rank 0 will listen.
BootstrapHandle create_handle(const SocketSettings& network);

/// Starts the server for a handle that was made from NCCL_COMM_ID.
void open_fixed_rendezvous(const BootstrapHandle& handle, std::chrono::seconds host_timeout);

}  // namespace tutti::bootstrap
