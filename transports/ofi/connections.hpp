// One communicator's connections to its peers, over endpoints that it shares with other communicators. Not
// thread-safe.
//
// A write to memory that is no longer registered breaks the shared connection. So two ranks exchange kConnect
// before either writes to the other's net staging, and kClose once their writes have landed. Each sends its
// own kConnect or kClose in answer to the other's. The staging stays registered until every kClose is in,
// even if the communicator has been aborted by then.
#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ofi/callbacks.hpp"
#include "ofi/net_staging.hpp"
#include "ofi/post_queue.hpp"

namespace tutti::ofi {

/// How to reach a rank's net staging. Trivially copyable, so that ranks can exchange it.
struct ConnectInfo {
  EndpointInfo endpoints;
  /// Rank r writes with first_id + r as ProxyRequest::peer, which tells the communicators of an endpoint
  /// apart.
  int first_id = 0;
  RemoteRegion host;  ///< the net staging in host memory
  RemoteRegion data;  ///< where pieces' data goes: `host`, or device memory
  bool data_on_device = false;
};

class Connections {
 public:
  struct Options {
    int rank = 0;
    int first_id = 0;  ///< see ConnectInfo
    /// TUTTI_HOST_TIMEOUT: how long writes may be stuck to a peer whose process is running, and how long a
    /// close may take.
    Clock::duration host_timeout;
  };

  struct Handlers {
    Callbacks callbacks;
    std::function<void(ProxyRequest)> arrived;
    std::function<void(const PendingRma&)> completed;  ///< also for a write that is dropped or has failed
  };

  /// Expects the device to be current. Drops the device memory of `staging` if it cannot be registered.
  Connections(Endpoints& endpoints, PostQueue& post_queue, NetStaging& staging, Options options);
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  ~Connections() { post_queue_.cancel(completion_handler_); }

  [[nodiscard]] Endpoints& endpoints() const { return endpoints_; }
  // The local ends of ConnectInfo::host and ConnectInfo::data.
  [[nodiscard]] const Region& host() const { return host_registration_.region; }
  [[nodiscard]] const Region& data() const {
    return device_registration_ ? device_registration_->region : host_registration_.region;
  }
  [[nodiscard]] const NetStaging::Memory& memory() const { return memory_; }
  [[nodiscard]] ConnectInfo connect_info() const;
  [[nodiscard]] const ConnectInfo& connect_info(int rank) const { return connect_infos_.at(rank); }

  /// `connect_infos` has an entry for each rank.
  void start(std::vector<ConnectInfo> connect_infos, Handlers handlers);
  /// No handler is called afterwards.
  void detach() { handlers_.reset(); }
  /// Fails the communicator.
  void fail(const Error& error) const;

  /// Writes to request.peer's net staging, with `request` as completion data. Dropped if either end is
  /// closing.
  void send(ProxyRequest request, RmaOp op);
  /// Sends only `request`.
  void send(ProxyRequest request);
  /// Reads this rank's own memory through the NIC.
  void read_own(ProxyRequest request, RmaOp op);
  /// Handles a peer's write. request.peer is its rank, without ConnectInfo::first_id.
  void on_arrival(ProxyRequest request);
  /// Call a few times a second.
  void check_timeouts(Clock::time_point now);

  /// Whether a piece or a signal still waits for the kConnect of a peer, other than one that `has_left`.
  [[nodiscard]] bool has_data_awaiting_connect(const std::function<bool(int)>& has_left) const;
  /// Drops the writes that wait for a kConnect.
  void start_close();
  /// Whether `rank` has closed or cannot be reached, and no operation with it is pending.
  [[nodiscard]] bool is_closed(int rank) const;
  /// Whether every peer is_closed() or `has_left`.
  [[nodiscard]] bool is_closed(const std::function<bool(int)>& has_left = {}) const;
  /// Whether all peers have confirmed the close. If not, a write that has begun may still reach the staging.
  [[nodiscard]] bool is_closed_cleanly() const;
  [[nodiscard]] bool has_close_timed_out(Clock::time_point now) const;

 private:
  /// The error of a write that carried no data, which is raised only if the peer does not close in time.
  struct DeferredError {
    Error error;
    Clock::time_point deadline;
  };

  /// When an error fails the communicator: at once, or as a DeferredError.
  enum class Raise : std::uint8_t { kNow, kDeferred };

  struct Peer {
    bool sent_connect = false;
    bool connected = false;  ///< the peer's kConnect has arrived
    bool sent_close = false;
    bool closed = false;  ///< the peer's kClose has arrived
    bool unreachable = false;
    bool used_secondary = false;  ///< writes on the secondary endpoint may not have landed yet
    std::array<std::optional<fi_addr_t>, 2> addresses{};  ///< by EndpointId
    std::vector<PendingRma> awaiting_connect{};
    int in_flight = 0;  ///< operations posted and not completed
    std::optional<DeferredError> deferred_error{};

    // For check_stuck_writes().
    std::optional<Clock::time_point> deadline{};  ///< reset by each completion
    std::future<bool> liveness_probe{};  ///< whether the peer's process answers over the bootstrap network
    bool answered_last_probe = false;
  };

  Peer& peer(int rank);
  void post(Peer& remote, PendingRma pending);
  /// Gives up a write that was never posted.
  void drop(const PendingRma& pending);
  void post_handshake(int rank, ProxyRequest::Handshake handshake,
                      EndpointId endpoint_id = EndpointId::kMain);
  void connect(int rank);
  /// If either end is closing, sends kClose as soon as all earlier writes to `rank` have landed.
  void continue_close(int rank);
  void on_completion(const PendingRma& pending, const std::string& error);
  /// Sends nothing more to `rank`. A failed write may or may not have arrived, so it is not repeated.
  void mark_unreachable(int rank, std::string_view reason, Raise when);
  /// A provider may retry for ever on a dead link. A peer that a debugger has stopped looks the same, and is
  /// no failure. So stuck writes fail only if the peer's process is found running twice in a row.
  void check_stuck_writes(int rank, Clock::time_point now);

  Endpoints& endpoints_;
  PostQueue& post_queue_;
  Options options_;
  NetStaging::Memory memory_;
  Registration host_registration_;
  std::optional<Registration> device_registration_;
  std::vector<ConnectInfo> connect_infos_;
  std::optional<Handlers> handlers_;
  CompletionHandler completion_handler_;
  std::map<int, Peer> peers_;
  std::optional<Clock::time_point> closing_since_;
};

}  // namespace tutti::ofi
