// A communicator's use of one shared ProxyThread: its Relay, and the locking around it.
#pragma once

#include <optional>

#include "kernels/host/proxy_hooks.hpp"
#include "ofi/proxy_thread.hpp"

namespace tutti::ofi {

/// Thread-safe.
class ProxyClient : public ProxyHooks {
 public:
  /// Expects the device to be current. `host_timeout` is that of Connections::Options.
  ProxyClient(ProxyThread::Reference reference, int rank, NetStaging& staging, Clock::duration host_timeout);
  ProxyClient(const ProxyClient&) = delete;
  ProxyClient& operator=(const ProxyClient&) = delete;
  /// Does not wait. The thread completes the close.
  ~ProxyClient() override;

  [[nodiscard]] ConnectInfo connect_info() const { return member_->connections->connect_info(); }
  void start(const MachineModel& machine, Relay::ChannelSubset subset, std::vector<ConnectInfo> connect_infos,
             const Callbacks& callbacks);

  void wake_up() { thread_->wake_up(); }

  // For kernels on a CPU: see ProxyHooks.
  void progress() override;
  bool send_user_buffer(std::byte* outbox, const std::byte* data, bool is_result) override;
  bool is_sending_user_buffer() override;
  void expose_output(std::span<std::byte> output) override;
  bool arrived_in_output(const std::byte* inbox) override;
  void finish() override;

  // The waits end early once `is_aborted()`, and wait for no peer that `has_left`. False at `deadline`.
  struct CloseLimits {
    Clock::time_point deadline;
    std::function<bool()> is_aborted;
    std::function<bool(int)> has_left;
  };
  /// Waits until the relay has handed all that the kernels sent to connected peers.
  bool flush(const CloseLimits& limits);
  /// Drops what is not sent yet. Nothing may be sent afterwards.
  void start_close();
  bool wait_until_closed(const CloseLimits& limits);

 private:
  /// Ends the fabric's use of a failed call's buffers.
  void release_user_buffers(std::unique_lock<std::mutex>& lock);

  std::shared_ptr<ProxyThread> thread_;
  int rank_;
  NetStaging& staging_;
  ProxyThread::Member* member_;  ///< this communicator's entry in `thread_`
  std::unique_ptr<Relay> relay_;
};

}  // namespace tutti::ofi
