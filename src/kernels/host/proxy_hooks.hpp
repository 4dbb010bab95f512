// Lets a thread that runs a CPU kernel do the proxy's work, since the proxy may have no core of its own.
#pragma once

#include <cstddef>
#include <span>

namespace tutti {

/// Serves one kernel at a time: if a send from a user buffer or an exposed output remains at finish(), the
/// kernel is taken to have failed.
class ProxyHooks {
 public:
  ProxyHooks() = default;
  ProxyHooks(const ProxyHooks&) = delete;
  ProxyHooks& operator=(const ProxyHooks&) = delete;
  virtual ~ProxyHooks() = default;

  /// Does the proxy's pending work, without waiting.
  virtual void progress() = 0;
  /// If this returns true, the next piece of `outbox` is sent directly from `data`, which must not change
  /// while is_sending_user_buffer(). `is_result` says that the receiver would only copy the piece to the same
  /// offset in its output.
  virtual bool send_user_buffer(std::byte* outbox, const std::byte* data, bool is_result) = 0;
  virtual bool is_sending_user_buffer() = 0;
  /// Lets peers write `is_result` pieces directly into `output`. A successful kernel ends with an empty span.
  virtual void expose_output(std::span<std::byte> output) = 0;
  /// Whether the data of the piece that has arrived in `inbox` was written into the output instead.
  virtual bool arrived_in_output(const std::byte* inbox) = 0;
  /// Called when a kernel ends. Makes progress on the pending sends, for a limited time.
  virtual void finish() = 0;
};

/// What a CPU kernel needs to know about the machine.
struct HostEnvironment {
  bool oversubscribed = false;  ///< more ranks than cores, so waits must yield instead of spinning
  /// Null on one host. Indirect because a communicator that resumes makes a new ProxyHooks, and graphs
  /// outlive the old one.
  ProxyHooks* const* proxy_hooks = nullptr;
};

}  // namespace tutti
