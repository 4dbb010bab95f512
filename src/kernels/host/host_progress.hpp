// How a CPU that runs a kernel lends the proxy a hand. It may have no other core to leave the work to.
#pragma once

#include <cstddef>
#include <span>

namespace tutti {

/// For one kernel at a time: finish() takes a loan or an open output to mean that the kernel has failed.
class HostProgress {
 public:
  HostProgress() = default;
  HostProgress(const HostProgress&) = delete;
  HostProgress& operator=(const HostProgress&) = delete;
  virtual ~HostProgress() = default;

  /// Does what can be done at once.
  virtual void step() = 0;
  /// If it agrees, the next piece in `outbox` is sent from `data`, which must stay as it is while
  /// is_sending_direct(). `is_result` says that the receiver would only copy it to the same place in its
  /// output.
  virtual bool send_direct(std::byte* outbox, const std::byte* data, bool is_result) = 0;
  virtual bool is_sending_direct() = 0;
  /// Lets peers write such results straight into `output`. A call that succeeds ends by opening none.
  virtual void expose_output(std::span<std::byte> output) = 0;
  /// Whether the piece that has arrived in `inbox` lies in the output instead.
  virtual bool arrived_in_output(const std::byte* inbox) = 0;
  /// Sees off what a kernel has sent, unless that takes long.
  virtual void finish() = 0;
};

/// What a kernel on a CPU must know of the machine that it runs on.
struct HostEnvironment {
  bool oversubscribed = false;  ///< more ranks than cores: it must give way to others while it waits
  /// Where to find it, or null on one host. It is made anew when a communicator resumes; graphs outlast that.
  HostProgress* const* host_progress = nullptr;
};

}  // namespace tutti
