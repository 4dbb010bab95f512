// A TCP socket, and a bell that wakes a thread which waits for sockets.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "bootstrap/address.hpp"

namespace tutti::bootstrap {

/// A forked child does not inherit it, since peers take its closing for the end of this process.
class Socket {
 public:
  static constexpr std::chrono::seconds kConnectTime{9};

  static Socket listen(const Address& address);
  /// Empty if nobody listens there. Throws ncclRemoteError if the host is not reached within `time`.
  static std::optional<Socket> connect(const Address& address, std::chrono::milliseconds time = kConnectTime);
  /// Two ends of one local connection.
  static std::pair<Socket, Socket> pair();
  /// One that only holds a descriptor. Empty if there is none to be had.
  static std::optional<Socket> spare();

  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] Address address() const;

  /// Breaks the connection once the other host has not answered for `time`. Its kernel answers, so a
  /// process that is only slow, or stopped in a debugger, is safe.
  void break_after_silence(std::chrono::seconds time) const;

  /// Does not block. Empty if no connection is waiting.
  [[nodiscard]] std::optional<Socket> accept() const;

  /// Sends all of `bytes`. False, with errno set, if the other end has gone.
  [[nodiscard]] bool send(std::span<const std::byte> bytes) const;

  /// Does not block. Returns how many bytes it read, or nothing if the other end has gone. errno is then
  /// the reason, or 0 if that end was closed.
  [[nodiscard]] std::optional<std::size_t> receive_some(std::span<std::byte> into) const;

  [[nodiscard]] bool readable_within(std::chrono::milliseconds time) const;

 private:
  explicit Socket(int descriptor);

  int descriptor_;
};

/// Its descriptor is readable from ring() until clear(). Any thread may ring.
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
