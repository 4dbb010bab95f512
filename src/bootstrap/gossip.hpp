// Persistent connections among the ranks of a communicator, which carry a failure report to every rank.
//
// Each rank connects to the ranks at distance 1, 16, 256 and 4096, so a message takes at most 15 hops per
// stride. The graph is not repaired when ranks leave. Instead, a rank that waits for a peer also connects to
// that peer, and every new link is sent all earlier messages.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

struct GossipMessage {
  enum class Kind : std::uint8_t {
    // Not forwarded by the receiver.
    kCallHistory,  ///< the sender's state: the first message on a link, and resent when the state changes
    kDeparture,    ///< the sender makes no more calls
    kClose,        ///< the receiver may close the link
    // Forwarded to all ranks.
    kFailure,   ///< the communicator has failed on `rank`
    kRankLost,  ///< `rank` has died, aborted or become unreachable
  };
  static constexpr std::size_t kMaxBytes = 2048;

  Kind kind = Kind::kCallHistory;
  int rank = 0;
  std::string body{};  ///< the error text that follows "rank N"; for kCallHistory, the sender's state
  ncclResult_t code = ncclRemoteError;

  [[nodiscard]] Error as_error() const;

  [[nodiscard]] std::vector<std::byte> bytes() const;
  /// Empty unless `bytes` is a valid message about a rank below `ranks`.
  static std::optional<GossipMessage> read(std::span<const std::byte> bytes, int ranks);
};

/// Thread-safe, but only one thread at a time may call connect_to_neighbours(), monitor() or listen().
class Gossip {
 public:
  /// lost_ranks() reports a loss only after this delay, because a rank that exits after its last call must
  /// not fail the peers that are still finishing that call.
  static constexpr std::chrono::milliseconds kLossDelay{1000};

  Gossip(int rank, int ranks, std::chrono::seconds host_timeout);
  Gossip(const Gossip&) = delete;
  Gossip& operator=(const Gossip&) = delete;
  /// Waits briefly for peers to read kClose, which closing the sockets might otherwise discard.
  ~Gossip();

  void connect_to_neighbours(const std::function<const BootstrapHandle&(int rank)>& listener_of);
  /// Keeps a link to `peer`, replacing the link of the previous monitor() call. If `peer` is gone, the result
  /// is a kDeparture or kRankLost message.
  void monitor(int peer, const BootstrapHandle& listener);
  /// Takes over a connection that `peer` has opened.
  void adopt(Connection connection, int peer);

  /// Returns the kCallHistory and kDeparture messages of linked ranks, and the first kFailure of another
  /// rank. Waits for at most `time`, or until wake().
  std::vector<GossipMessage> listen(std::chrono::milliseconds time);
  void wake() const { wakeup_.signal(); }

  /// Sends on all current and future links. Does nothing once kClose has been sent.
  void send(const GossipMessage& message);

  /// The kRankLost messages older than kLossDelay, earliest first.
  [[nodiscard]] std::vector<GossipMessage> lost_ranks() const;
  [[nodiscard]] bool knows_of_loss() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Link {
    enum class Origin : std::uint8_t { kNeighbour, kMonitored, kAdopted };

    Connection connection;
    int peer;
    Origin origin;
    bool established = false;  ///< the peer has the link too, so it would send kClose before an orderly exit
    bool closing = false;
  };

  /// False if the connection is refused.
  bool connect_link(int peer, const BootstrapHandle& listener, Link::Origin origin,
                    std::chrono::milliseconds time);

  // These require `mutex_` to be held.
  void add_link(Link link);
  void receive_from(Link& link);
  void handle_message(Link& link, const GossipMessage& message);
  void report_closed_link(const Link& link);
  /// False if `message` is dropped: a repeated failure or loss, or any message after kClose.
  bool broadcast(const GossipMessage& message);
  [[nodiscard]] GossipMessage unreachable_message(int peer) const;

  int rank_;
  int ranks_;
  std::chrono::seconds host_timeout_;
  Wakeup wakeup_;
  /// The peer that monitor() cannot reach, and since when.
  std::optional<std::pair<int, Clock::time_point>> unreachable_;

  mutable std::mutex mutex_;
  std::list<Link> links_;
  std::vector<GossipMessage> history_;  ///< replayed on every new link; kCallHistory is first
  std::vector<GossipMessage> received_;
  std::map<int, Clock::time_point> loss_times_;
  bool failed_ = false;
  bool sent_close_ = false;
};

}  // namespace tutti::bootstrap
