// Monitors one rank's kernels and its peers, and holds the communicator's first failure.
//
// It runs on the thread that the process's listeners share, and leaves whatever may block to a Worker of its
// own. It never calls the GPU runtime, which may be waiting for the kernel that has to be stopped.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "bootstrap/gossip.hpp"
#include "health/diagnosis.hpp"
#include "support/atomics.hpp"
#include "support/worker.hpp"

namespace tutti {

/// Thread-safe.
class Watchdog final : bootstrap::Listener::Observer {
 public:
  /// Every rank's listener must be open.
  Watchdog(const PeerTable& peer_table, bootstrap::Listener& listener, bootstrap::Gossip& gossip,
           FlightRecorder& flight_recorder, KernelStatus& status, const Settings& settings,
           std::string label);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Calls leave().
  ~Watchdog();

  /// The first failure, if there has been one.
  [[nodiscard]] std::optional<Error> failure() {
    if ((load_acquire(status_.fault) | load_acquire(status_.abort)) == 0) return std::nullopt;
    return diagnose_failure();
  }

  /// Records that the program has been told of the failure.
  void mark_collected() { collected_ = true; }
  /// Whether a launch has failed or the ranks' calls have mismatched, and the program has not been told.
  [[nodiscard]] bool has_uncollected_failure();

  // Each of these four stops the kernels and tells the other ranks.

  /// The others get ncclTimeout and ncclInvalidUsage unchanged, and any other code as ncclRemoteError.
  void fail_with(const Error& error);
  /// The others get ncclRemoteError, whatever the code.
  void fail_as_remote_error(const Error& error);
  /// For ncclCommAbort: the others treat this rank as lost, and fail.
  void abort();
  /// For ncclCommRevoke: only the ranks that wait for this rank fail.
  void revoke();

  /// Tells the peers that this rank has left, so that the end of its process is not a failure. A peer that
  /// still waits for this rank fails with the message "rank N <how>".
  void leave(const std::string& how);

  /// Whether `rank` is known to have left or to be lost. Does not block. Only ranks that are connected to
  /// a leaving rank hear of it. So while the caller keeps asking, the watchdog connects to the lowest rank
  /// that it is asked about.
  [[nodiscard]] bool has_left(int rank);

  /// Collective; no kernel may be running. Clears the call history, since kernels will count from 1 again.
  void reset_call_numbers();

 private:
  using Clock = std::chrono::steady_clock;

  struct CallHistoryUpdate {
    std::uint64_t epoch = 0;  ///< counts the calls of reset_call_numbers()
    CallHistory call_history{};
  };

  /// A kernel's wait that has lasted longer than kStallMilliseconds.
  struct Stall {
    Wait wait;
    Clock::time_point since;
    Clock::time_point last_reported;
    bool warned = false;
  };

  [[nodiscard]] std::optional<Error> stored_failure();
  /// Returns the first failure. If none is stored yet, checks whether a kernel has reported a fault.
  std::optional<Error> diagnose_failure();
  /// Unless there is a failure already, sends `message`, stores `error` and stops the kernels.
  void stop(const Error& error, const std::optional<bootstrap::GossipMessage>& message = {});
  /// Gossips this rank's CallHistory, if it has changed.
  void publish_call_history();
  /// To stderr, once, and only if a launch has failed.
  void print_failure(const Error& error);

  // These run on the listeners' thread, on_tick() once every Listener::kTick.
  void on_gossip() override;
  void on_tick() override;
  void on_error(const Error& error) noexcept override;
  /// Runs `task` on `worker_`.
  void in_background(std::function<void()> task);
  void handle_message(const bootstrap::GossipMessage& message);
  /// Ends the process if replays keep failing: a graph launch cannot return the error, and the program
  /// may never call ncclCommGetAsyncError.
  void end_process_if_replays_keep_failing(const Error& error);
  /// Tells a failed zero-copy kernel whether the peer that may still use its buffers is dead. A peer that has
  /// aborted may still have kernels running until it closes its listener.
  void tell_kernel_if_peer_is_dead();
  /// Fails if a peer's CallHistory shows another call than this rank's.
  void check_call_histories();
  /// Opens a gossip connection to `peer` in the background, to learn if it has left or died.
  void monitor_peer(int peer);
  /// Updates `stall_` from KernelStatus.
  void check_stall();
  /// Fails if the awaited peer has left, and warns after TUTTI_WARN_TIME.
  void handle_stall(Stall& stall);

  const PeerTable& peer_table_;
  bootstrap::Listener& listener_;
  bootstrap::Gossip& gossip_;
  FlightRecorder& flight_recorder_;
  KernelStatus& status_;
  const Settings& settings_;
  std::string label_;  ///< names the communicator and rank in messages

  std::mutex diagnosis_mutex_;  ///< may be held for half a second
  std::mutex mutex_;
  std::optional<Error> failure_;
  CallHistoryUpdate own_update_;             ///< the latest that was sent
  std::optional<int> rank_to_monitor_;       ///< the lowest rank passed to has_left() since the last tick
  bool comparison_due_ = false;              ///< `own_update_` or `peer_updates_` has changed
  std::atomic<bool> collected_{false};       ///< the program has been told of the failure, or has caused it
  std::atomic<bool> skips_printing_{false};  ///< the failure has been printed, or needs no message

  std::map<int, CallHistoryUpdate> peer_updates_;
  /// By rank: the `how` of its leave(), and when this rank received it. Written under `mutex_`.
  std::map<int, std::pair<std::string, Clock::time_point>> departed_;
  std::optional<Stall> stall_;
  std::optional<Clock::time_point> first_failed_replay_;
  Worker worker_;
};

}  // namespace tutti
