// A rank's persistent server. Any subset of ranks can run exchanges on it, any number of times, without
// involving ranks outside the subset. It also answers RPCs, and makes and accepts gossip connections.
//
// The listeners of a process share one thread, one socket for each address, and their TCP connections for
// gossip. A connection's secret selects its listener. All of that ends with the last listener.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bootstrap/exchange_server.hpp"
#include "bootstrap/multiplexer.hpp"
#include "support/worker.hpp"

namespace tutti::bootstrap {

/// Thread-safe.
class Listener {
 public:
  static constexpr std::chrono::milliseconds kTick{100};

  /// May block: a listener's RPCs run one at a time on another thread. An Error is sent to the peer.
  using RpcHandler = std::function<std::vector<std::byte>(std::span<const std::byte> request)>;

  /// Called on the thread that all listeners share, so none of these may block.
  class Observer {
   public:
    /// A gossip connection may have something new. Also called before each on_tick().
    virtual void on_gossip() = 0;
    /// Every kTick.
    virtual void on_tick() = 0;
    /// One of the others has thrown, or gossip may have been lost.
    virtual void on_error(const Error& error) noexcept = 0;

   protected:
    ~Observer() = default;
  };

  struct Options {
    Address address = Address::loopback();
    std::chrono::seconds host_timeout = SocketSettings{}.host_timeout;
  };

  Listener(const Options& options, RpcHandler rpc_handler);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// Each value of the handle's `exchange_id` names a separate exchange.
  [[nodiscard]] const BootstrapHandle& handle() const { return handle_; }
  [[nodiscard]] std::chrono::seconds host_timeout() const { return host_timeout_; }

  /// Replaces the observer, which may be null. Once this returns, the previous one is never called again.
  void set_observer(Observer* observer);

  /// Waits at most `time` for the connection on which the parent rank forwards the records of `exchange_id`.
  std::optional<Connection> take_tree_connection(std::uint64_t exchange_id, std::chrono::milliseconds time);

  /// Connects this rank to the listener `peer`, as Multiplexer::open() does. If only that listener has closed
  /// and not its socket, the result is a connection that ends without a message.
  std::optional<LogicalConnection> open_gossip(const BootstrapHandle& peer, int rank, int ranks,
                                               std::chrono::milliseconds time);
  /// The gossip connections that peers have opened since the last call, each with the peer's rank.
  std::list<std::pair<LogicalConnection, int>> take_gossip();

 private:
  class Loop;

  // The Loop calls these, with its mutex held.
  void admit(Client client);
  void serve(const PollSet& poll_set);
  bool start_rpc(Connection& connection);

  std::shared_ptr<Loop> loop_;
  std::chrono::seconds host_timeout_;
  RpcHandler rpc_handler_;
  BootstrapHandle handle_;

  // Guarded by the Loop's mutex.
  std::shared_ptr<Acceptor> acceptor_;
  ExchangeServer exchanges_;
  std::list<Connection> rpcs_;  ///< whose requests have yet to arrive
  std::map<std::uint64_t, Connection> tree_connections_;
  std::list<std::pair<LogicalConnection, int>> gossip_;
  std::condition_variable served_;

  Worker rpc_worker_;
};

}  // namespace tutti::bootstrap
