// A Relay (ofi/relay.hpp), and the thread that drives it while no CPU kernel does.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "kernels/host/proxy_hooks.hpp"
#include "ofi/callbacks.hpp"
#include "ofi/relay.hpp"

namespace tutti::ofi {

/// Thread-safe after start().
class ProxyThread : public ProxyHooks {
 public:
  ProxyThread(const MachineModel& machine, int rank, const Provider& provider, NetStaging& staging,
              Relay::ChannelSlice slice, Callbacks callbacks)
      : relay_(machine, rank, provider, staging, slice), callbacks_(std::move(callbacks)) {}

  [[nodiscard]] ConnectInfo connect_info() const { return relay_.connect_info(); }
  /// `kernels_progress` says that kernels call progress() themselves while they run.
  void start(std::vector<ConnectInfo> connect_infos, const std::set<int>& cpus, bool kernels_progress);

  /// Wakes the thread, because a kernel is about to run.
  void wake_up();

  void progress() override;
  bool send_user_buffer(std::byte* outbox, const std::byte* data, bool is_result) override;
  bool is_sending_user_buffer() override;
  void expose_output(std::span<std::byte> output) override;
  bool arrived_in_output(const std::byte* inbox) override;
  void finish() override;

  /// Waits until the peers have received everything that was sent. Nothing may be sent afterwards.
  void finish_sends_and_close();

 private:
  // These require `mutex_` to be held.
  bool progress_locked();
  template <class Done>
  bool progress_until(Clock::duration idle_timeout, Done done);

  void run(const std::stop_token& stop, bool kernels_progress);
  void sleep_for(const std::stop_token& stop, Clock::duration time);

  std::mutex mutex_;
  Relay relay_;
  Callbacks callbacks_;
  bool stopped_ = false;  ///< once set, the relay is never driven again
  std::atomic<bool> kernel_progressed_{false};
  std::atomic<bool> wake_requested_{false};
  std::mutex sleep_mutex_;
  std::condition_variable_any wake_condition_;
  std::jthread thread_;
};

}  // namespace tutti::ofi
