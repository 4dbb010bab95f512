// Bootstrap servers. Each is a thread that listens on sockets and passes records among the connected ranks.
#pragma once

#include <rccl/rccl.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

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

/// A rank's persistent server. Any subset of ranks can run exchanges on it, any number of times, without
/// involving ranks outside the subset. It also answers RPCs from single peers.
class Listener {
 public:
  /// Runs on the listener's thread. An Error that it throws is sent to the peer.
  using RpcHandler = std::function<std::vector<std::byte>(std::span<const std::byte> request)>;
  /// Takes over a gossip connection that `rank` has opened.
  using GossipHandler = std::function<void(Connection connection, int rank)>;

  struct Options {
    Address address = Address::loopback();
    std::chrono::seconds host_timeout = SocketSettings{}.host_timeout;
  };

  Listener(const Options& options, RpcHandler rpc_handler, GossipHandler gossip_handler = {});
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// Each value of the handle's `exchange_id` names a separate exchange.
  [[nodiscard]] const BootstrapHandle& handle() const { return handle_; }

  /// Waits at most `time` for the connection on which the parent rank forwards the records of `exchange_id`.
  std::optional<Connection> take_tree_connection(std::uint64_t exchange_id, std::chrono::milliseconds time);

 private:
  BootstrapHandle handle_;
  std::mutex mutex_;
  std::condition_variable tree_connected_;
  std::map<std::uint64_t, Connection> tree_connections_;
  Wakeup wakeup_;  ///< stops the thread
  std::thread thread_;
};

}  // namespace tutti::bootstrap
