// Keeps watch over one rank's kernels and over its peers, and holds the verdict if the communicator fails.
//
// Its thread never calls the GPU runtime, which may be waiting for the very kernel that has to be stopped.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "bootstrap/gossip.hpp"
#include "health/diagnosis.hpp"

namespace tutti {

/// Any thread may use it.
class Watchdog {
 public:
  /// The venues of all ranks must be open.
  Watchdog(const PeerTable& peer_table, bootstrap::Gossip& gossip, FlightRecorder& flight_recorder,
           KernelStatus& status, const Settings& settings, std::string label);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Leaves.
  ~Watchdog();

  /// The first one.
  [[nodiscard]] std::optional<Error> failure() {
    if ((read_status(status_.fault) | read_status(status_.abort)) == 0) return std::nullopt;
    return verdict();
  }

  /// The program has been told of the failure.
  void mark_collected() { collected_ = true; }
  /// Whether it has not, though a launch has failed or the ranks have disagreed.
  [[nodiscard]] bool has_uncollected_failure();

  // These stop the kernels, and tell the other ranks.
  void fail_with(const Error& error);
  void fail_locally(const Error& error);
  void abort();
  void revoke();

  /// From now on, the end of this process is no failure. `how` follows "rank N" for a rank that waits for it.
  void leave(const std::string& how);

  /// Collective, while no kernel runs: they will number their calls from 1 again.
  void reset_call_numbers();

 private:
  using Clock = std::chrono::steady_clock;

  struct Heartbeat {
    std::uint64_t epoch = 0;  ///< counts the fresh starts
    CallHistory call_history{};
  };

  struct Stall {
    Wait wait;
    Clock::time_point since;
    Clock::time_point seen;
    bool warned = false;
  };

  std::optional<Error> verdict();
  /// Unless there is a verdict already, it spreads `message` and stops the kernels.
  void stop(const Error& error, const std::optional<bootstrap::GossipMessage>& message = {});
  Heartbeat send_pulse();
  void print_failure(const Error& error);

  // On the thread.
  void keep(const std::stop_token& stop_token);
  void take(const bootstrap::GossipMessage& message);
  void limit_failed_replays(const Error& error);
  void look_for_peer_in_buffers();
  void compare_pulses();
  void look_for_stall();
  void attend_to(Stall& stall);

  const PeerTable& peer_table_;
  bootstrap::Gossip& gossip_;
  FlightRecorder& flight_recorder_;
  KernelStatus& status_;
  const Settings& settings_;
  std::string label_;

  std::mutex diagnosing_;  ///< may be held for half a second
  std::mutex mutex_;
  std::optional<Error> verdict_;
  Heartbeat pulse_;  ///< the latest that was sent
  std::atomic<bool> collected_{false};
  std::atomic<bool> printed_{false};

  std::map<int, Heartbeat> pulses_;
  std::map<int, std::pair<std::string, Clock::time_point>>
      departed_;  ///< how, and when this rank heard of it
  std::optional<Stall> stall_;
  std::optional<Clock::time_point> first_failed_replay_;
  std::jthread thread_;
};

}  // namespace tutti
