// A TCP socket, the wait for several descriptors, and an eventfd that ends such a wait.
#pragma once

#include <poll.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "bootstrap/address.hpp"

namespace tutti::bootstrap {

/// Whether an errno value means that the other host cannot be reached.
inline bool is_unreachable(int error) {
  return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
}

/// A forked child does not inherit a Socket, because peers detect this process's exit by the socket closing.
class Socket {
 public:
  static constexpr std::chrono::seconds kConnectTime{9};

  static Socket listen(const Address& address);
  /// Empty if the connection is refused. Throws ncclRemoteError if the host is not reached within `time`.
  static std::optional<Socket> connect(const Address& address, std::chrono::milliseconds time = kConnectTime);
  /// Two ends of one local connection.
  static std::pair<Socket, Socket> pair();
  /// An unconnected socket that only reserves a descriptor. Empty if no descriptor is available.
  static std::optional<Socket> spare();

  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] Address address() const;

  /// Breaks the connection once the peer's host has not answered for `time`. The peer's kernel answers the
  /// keep-alive probes, so a process that is slow or stopped in a debugger does not time out.
  void set_host_timeout(std::chrono::seconds time) const;

  /// Does not block. Empty if no connection is waiting.
  [[nodiscard]] std::optional<Socket> accept() const;

  /// Sends all of `bytes`. False, with errno set, if the peer has disconnected.
  [[nodiscard]] bool send(std::span<const std::byte> bytes) const;

  /// Does not block. Returns the number of bytes sent, or nothing, with errno set, if the peer has
  /// disconnected.
  [[nodiscard]] std::optional<std::size_t> send_some(std::span<const std::byte> bytes) const;

  /// Does not block. Returns the number of bytes read, or nothing if the peer has disconnected. errno is then
  /// the reason, or 0 after an orderly close.
  [[nodiscard]] std::optional<std::size_t> receive_some(std::span<std::byte> into) const;

  [[nodiscard]] bool readable_within(std::chrono::milliseconds time) const;

 private:
  explicit Socket(int descriptor);

  int descriptor_;
};

/// One call of poll().
class PollSet {
 public:
  void add(int descriptor, int events = POLLIN) {
    entries_.push_back({descriptor, static_cast<short>(events), 0});
  }
  /// Without a call of this, wait() has no time limit.
  void wait_at_most(std::chrono::milliseconds time);

  void wait();
  /// After wait().
  [[nodiscard]] bool is_ready(int descriptor) const;

 private:
  std::vector<pollfd> entries_;  ///< after wait(), only those that are ready, sorted
  int milliseconds_ = -1;
};

/// An eventfd that is readable from signal() until clear(). Any thread may call signal().
class Wakeup {
 public:
  Wakeup();
  Wakeup(const Wakeup&) = delete;
  Wakeup& operator=(const Wakeup&) = delete;
  ~Wakeup();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  void signal() const;
  void clear() const;

 private:
  int descriptor_;
};

}  // namespace tutti::bootstrap
