// Standing connections among the ranks of a communicator, along which news of a failure reaches them all.
//
// A rank dials those 1, 16, 256 and 4096 places after it, so news takes at most 15 steps for each of these
// strides. Nothing is mended when ranks leave. Instead, a rank that waits for another dials that one too,
// and a new link is told all the news so far.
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
    // These go no further than the link.
    kHeartbeat,  ///< the sender's state. It opens every link, and is then sent when that changes.
    kNotice,     ///< the sender makes no more calls
    kClose,      ///< the link may close
    // These go to all ranks.
    kFailure,  ///< the communicator has failed on `rank`
    kLoss,     ///< `rank` has died, aborted or been cut off
  };
  static constexpr std::size_t kMaxBytes = 2048;

  Kind kind = Kind::kHeartbeat;
  int rank = 0;
  std::string body{};  ///< but for a pulse, the words that follow "rank N"
  ncclResult_t code = ncclRemoteError;

  [[nodiscard]] Error as_error() const;

  [[nodiscard]] std::vector<std::byte> bytes() const;
  /// Nothing unless `bytes` are news of one of `ranks`.
  static std::optional<GossipMessage> read(std::span<const std::byte> bytes, int ranks);
};

/// One thread at a time may dial or listen. The rest is for any.
class Gossip {
 public:
  /// A rank that ends after its last call takes nothing from the peers that are still finishing theirs. So
  /// a loss counts only after this time.
  static constexpr std::chrono::milliseconds kGrace{1000};

  Gossip(int rank, int ranks, std::chrono::seconds host_timeout);
  Gossip(const Gossip&) = delete;
  Gossip& operator=(const Gossip&) = delete;
  /// Waits a moment for peers to take a farewell, which closing might otherwise discard.
  ~Gossip();

  void connect_to_neighbours(const std::function<const BootstrapHandle&(int rank)>& listener_of);
  /// Keeps a link to `peer`, in place of that to the rank that was followed before. If it is gone, a
  /// notice or a loss says so.
  void follow(int peer, const BootstrapHandle& listener);
  /// Takes a connection that `peer` has dialled.
  void adopt(Connection connection, int peer);

  /// Returns the pulses and notices of neighbours, and the first failure of another rank. It waits for them
  /// at most `time`, or until wake().
  std::vector<GossipMessage> listen(std::chrono::milliseconds time);
  void wake() const { wakeup_.signal(); }

  /// Sends on all links, present and future. After a farewell it does nothing.
  void send(const GossipMessage& message);

  /// Those whose grace is over, the earliest first.
  [[nodiscard]] std::vector<GossipMessage> losses() const;
  [[nodiscard]] bool knows_of_loss() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Link {
    enum class Origin : std::uint8_t { kNeighbour, kFollowed, kAdopted };

    Connection connection;
    int peer;
    Origin origin;
    bool answered = false;  ///< the peer has it too, and so would take its leave on it
    bool dismissed = false;
  };

  /// False if nobody listens.
  bool dial(int peer, const BootstrapHandle& listener, Link::Origin origin, std::chrono::milliseconds time);

  // These expect the lock to be held.
  void open(Link link);
  void attend_to(Link& link);
  void take(Link& link, const GossipMessage& message);
  void mourn(const Link& link);
  /// False if it is stale.
  bool spread(const GossipMessage& message);
  [[nodiscard]] GossipMessage cut_off(int peer) const;

  int rank_;
  int ranks_;
  std::chrono::seconds host_timeout_;
  Wakeup wakeup_;
  std::optional<std::pair<int, Clock::time_point>> unreached_;  ///< whom follow() has missed, and since when

  mutable std::mutex mutex_;
  std::list<Link> links_;
  std::vector<GossipMessage> told_;  ///< what a new link is sent, the pulse first
  std::vector<GossipMessage> heard_;
  std::map<int, Clock::time_point> lost_;
  bool failed_ = false;
  bool parted_ = false;
};

}  // namespace tutti::bootstrap
