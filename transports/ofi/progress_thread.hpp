// A relay (ofi/relay.hpp), and the thread that drives it when no kernel does.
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

/// Any thread may use it, once it has started.
class ProgressThread : public HostProgress {
 public:
  ProgressThread(const MachineModel& machine, int rank, const Provider& provider, NetStaging& staging,
                 Relay::ChannelSlice share, Callbacks callbacks)
      : relay_(machine, rank, provider, staging, share), callbacks_(std::move(callbacks)) {}

  [[nodiscard]] ConnectInfo connect_info() const { return relay_.connect_info(); }
  /// `assisted` says that kernels will drive it while they run.
  void start(std::vector<ConnectInfo> connect_infos, const std::set<int>& cpus, bool assisted);

  /// Ends its nap: a kernel is on its way.
  void wake_up();

  void step() override;
  bool send_direct(std::byte* outbox, const std::byte* data, bool is_result) override;
  bool is_sending_direct() override;
  void expose_output(std::span<std::byte> output) override;
  bool arrived_in_output(const std::byte* inbox) override;
  void finish() override;

  /// Waits until the peers have all that was sent. Nothing may be sent afterwards.
  void flush_sends();

 private:
  // These expect the lock to be held.
  bool step_locked();
  template <class Done>
  bool step_until(Clock::duration patience, Done done);

  void serve(const std::stop_token& stop, bool assisted);
  void nap(const std::stop_token& stop, Clock::duration time);

  std::mutex mutex_;
  Relay relay_;
  Callbacks callbacks_;
  bool stopped_ = false;  ///< for good
  std::atomic<bool> kernel_stepped_{false};
  std::atomic<bool> roused_{false};
  std::mutex bed_;
  std::condition_variable_any alarm_;
  std::jthread thread_;
};

}  // namespace tutti::ofi
