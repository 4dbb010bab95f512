// Meeting points. Each is a thread that listens on a socket, and passes records among the ranks that come.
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

/// Opens the rendezvous of a new communicator. It lasts until the ranks have come and left, or for half a
/// minute after a failure. Those with the same addresses share one thread and its sockets, which end with the
/// last of them.
BootstrapHandle open_rendezvous(const Network& network);

/// What ncclGetUniqueId gives: a new rendezvous, or that of NCCL_COMM_ID, which rank 0 will open.
BootstrapHandle create_handle(const Network& network);

/// Starts the rendezvous that an invitation from NCCL_COMM_ID names.
void open_fixed_rendezvous(const BootstrapHandle& handle, std::chrono::seconds host_timeout);

/// A rank's standing meeting point. Any ranks can meet there, any number of times, without the help of a
/// rank that is not among them. It also answers errands from single peers.
class Listener {
 public:
  /// Runs on the venue's thread. What it throws goes to the peer.
  using RpcHandler = std::function<std::vector<std::byte>(std::span<const std::byte> request)>;
  /// Takes over the connection of a rank that watches this one.
  using GossipHandler = std::function<void(Connection connection, int rank)>;

  struct Options {
    Address address = Address::loopback();
    std::chrono::seconds host_timeout = Network{}.host_timeout;
  };

  Listener(const Options& options, RpcHandler rpc_handler, GossipHandler gossip_handler = {});
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// Each value of its `meeting` names another meeting.
  [[nodiscard]] const BootstrapHandle& handle() const { return handle_; }

  /// The connection on which another rank passes on the records of `meeting`, if it comes within `time`.
  std::optional<Connection> take_tree_connection(std::uint64_t meeting, std::chrono::milliseconds time);

 private:
  BootstrapHandle handle_;
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::map<std::uint64_t, Connection> branches_;
  Wakeup wakeup_;  ///< stops the thread
  std::thread thread_;
};

}  // namespace tutti::bootstrap
