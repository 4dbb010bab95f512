// Persistent connections among the ranks of a communicator, which carry a failure report to every rank.
//
// Each rank connects to the ranks at distance 1, 16, 256 and 4096, so a message crosses at most 15
// connections of each distance. The graph is not repaired when ranks leave. Instead, a rank that waits for a
// peer also connects to that peer, and every new connection is sent all earlier messages.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "bootstrap/gossip_message.hpp"
#include "bootstrap/listener.hpp"

namespace tutti::bootstrap {

/// Thread-safe, but only one thread at a time may call connect_to_neighbours() or monitor(). Only those two
/// and the destructor block.
class Gossip {
 public:
  /// lost_ranks() reports a loss only after this delay, because a rank that exits after its last call must
  /// not fail the peers that are still finishing that call.
  static constexpr std::chrono::milliseconds kLossDelay{1000};

  /// `own` is this rank's listener. Once it has closed, only the const members may be called.
  Gossip(Listener& own, int rank, int ranks);
  Gossip(const Gossip&) = delete;
  Gossip& operator=(const Gossip&) = delete;
  /// Waits briefly for peers to read kClose, which closing the sockets might otherwise discard.
  ~Gossip();

  void connect_to_neighbours(const std::function<const BootstrapHandle&(int rank)>& listener_of);
  /// Keeps a connection to `peer`, replacing the connection of the previous monitor() call. If `peer` is
  /// gone, the result is a kDeparture or kRankLost message.
  void monitor(int peer, const BootstrapHandle& listener);
  /// False if monitor() would do nothing.
  [[nodiscard]] bool needs_connection_to(int peer) const;

  /// Returns the kCallHistory and kDeparture messages of connected ranks, and the first kFailure of another
  /// rank. Call it whenever the listener reports gossip.
  std::vector<GossipMessage> receive();

  /// Sends on all current and future connections. Does nothing once kClose has been sent.
  void send(const GossipMessage& message);

  /// The kRankLost messages older than kLossDelay, earliest first.
  [[nodiscard]] std::vector<GossipMessage> lost_ranks() const;
  /// Whether there has been a kRankLost message, however recent.
  [[nodiscard]] bool knows_of_loss() const;

 private:
  using Clock = std::chrono::steady_clock;

  /// A connection to one peer.
  struct Edge {
    /// Opened by connect_to_neighbours(), by monitor(), or by the peer.
    enum class Origin : std::uint8_t { kNeighbour, kMonitored, kIncoming };

    LogicalConnection connection;
    int peer;
    Origin origin;
    /// The peer has the connection too, so it would send kClose before an orderly exit.
    bool established = false;
    bool closing = false;           ///< this rank has sent kClose on it
    bool call_history_due = false;  ///< the latest kCallHistory has yet to be sent
  };

  /// False if the connection is refused.
  bool connect_edge(int peer, const BootstrapHandle& listener, Edge::Origin origin,
                    std::chrono::milliseconds time);

  // These require `mutex_` to be held.
  void add_edge(Edge edge);
  void accept_incoming();
  void send_call_history(Edge& edge);
  /// False if the connection has ended.
  bool receive_from(Edge& edge);
  void handle_message(const GossipMessage& message);
  void report_closed_edge(const Edge& edge);
  /// False if `message` is dropped: a repeated failure or loss, or any message after kClose.
  bool broadcast(const GossipMessage& message);
  [[nodiscard]] GossipMessage unreachable_message(int peer) const;

  Listener& listener_;
  int rank_;
  int ranks_;
  /// The peer that monitor() cannot reach, and since when.
  std::optional<std::pair<int, Clock::time_point>> unreachable_;

  mutable std::mutex mutex_;
  std::list<Edge> edges_;
  std::vector<GossipMessage> sent_;              ///< replayed on every new connection; kCallHistory is first
  std::vector<GossipMessage> received_;          ///< for the next receive()
  std::map<int, Clock::time_point> loss_times_;  ///< by rank: when its kRankLost was first seen
  bool sent_failure_ = false;
  bool sent_close_ = false;
};

}  // namespace tutti::bootstrap
