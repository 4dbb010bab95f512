// A Relay (ofi/relay.hpp), and the thread that steps it while no CPU kernel does.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "kernels/host/host_progress.hpp"
#include "ofi/callbacks.hpp"
#include "ofi/relay.hpp"

namespace tutti::ofi {

/// Thread-safe after start().
class ProgressThread : public HostProgress {
 public:
  ProgressThread(const MachineModel& machine, int rank, const Provider& provider, NetStaging& staging,
                 Relay::ChannelSlice slice, Callbacks callbacks)
      : relay_(machine, rank, provider, staging, slice), callbacks_(std::move(callbacks)) {}

  [[nodiscard]] ConnectInfo connect_info() const { return relay_.connect_info(); }
  /// `kernels_step` says that kernels call step() themselves while they run.
  void start(std::vector<ConnectInfo> connect_infos, const std::set<int>& cpus, bool kernels_step);

  /// Wakes the thread, because a kernel is about to run.
  void wake_up();

  void step() override;
  bool send_direct(std::byte* outbox, const std::byte* data, bool is_result) override;
  bool is_sending_direct() override;
  void expose_output(std::span<std::byte> output) override;
  bool arrived_in_output(const std::byte* inbox) override;
  void finish() override;

  /// Waits until the peers have received everything that was sent. Nothing may be sent afterwards.
  void flush_sends();

 private:
  // These require `mutex_` to be held.
  bool step_locked();
  template <class Done>
  bool step_until(Clock::duration idle_timeout, Done done);

  void run(const std::stop_token& stop, bool kernels_step);
  void sleep_for(const std::stop_token& stop, Clock::duration time);

  std::mutex mutex_;
  Relay relay_;
  Callbacks callbacks_;
  bool stopped_ = false;  ///< once set, the relay is never stepped again
  std::atomic<bool> kernel_stepped_{false};
  std::atomic<bool> wake_requested_{false};
  std::mutex sleep_mutex_;
  std::condition_variable_any wake_condition_;
  std::jthread thread_;
};

}  // namespace tutti::ofi
