// Carries any number of logical connections over one TCP connection to each peer process.
//
// The side that makes the TCP connection opens the logical ones, and closes it with the last of them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

class LogicalConnection;

/// Thread-safe. One thread must keep calling add_to() and receive().
class Multiplexer : public std::enable_shared_from_this<Multiplexer> {
 public:
  static constexpr std::size_t kMaxMessageBytes = 2048;

  enum class End : std::uint8_t {
    kNone,
    kClosed,       ///< by the peer, or by the end of its process
    kUnreachable,  ///< the peer's host has stopped answering
    kRejected,     ///< the peer is alive, but has no descriptor for the connection
  };

  /// Signalled when add_to() has more to add.
  [[nodiscard]] const Wakeup& wakeup() const { return wakeup_; }

  /// Opens a logical connection whose first message is `hello`. If there is no TCP connection to `address`
  /// yet, blocks, throws and returns nothing as Socket::connect() does.
  std::optional<LogicalConnection> open(const Address& address, const Hello& hello,
                                        std::chrono::seconds host_timeout, std::chrono::milliseconds time);
  /// Takes over a TCP connection that a peer's open() has made.
  void adopt(Connection connection);

  void add_to(PollSet& poll_set) const;
  /// Adds the logical connections that peers have opened to `opened`. False if nothing has arrived.
  bool receive(const PollSet& poll_set, std::list<LogicalConnection>& opened);

 private:
  friend class LogicalConnection;

  /// Precedes each message on a TCP connection.
  struct Header {
    // NOLINTNEXTLINE(performance-enum-size): the header must have no padding
    enum class Action : std::uint32_t { kOpen, kData, kClose, kAcknowledge };

    Action action;
    std::uint32_t number;  ///< of the logical connection; for kAcknowledge, of the bytes read
  };

  /// The state of a logical connection.
  struct Logical {
    std::list<std::vector<std::byte>> messages;
    End end = End::kNone;
    bool sent_close = false;
  };

  /// A TCP connection.
  struct Physical {
    void send(Header header, std::span<const std::byte> message = {});
    void close(std::uint32_t number);
    /// Returns the number of the logical connection that `frame` opens, if it opens one.
    std::optional<std::uint32_t> handle(const Frame& frame);
    void end_all(End end);

    Connection connection;
    std::string destination{};  ///< empty if the peer has made the connection
    /// The peer has answered. Until then it may refuse the first Hello, so no other may rely on the
    /// connection.
    bool accepted = false;
    std::uint32_t next_number = 0;
    std::uint32_t unacknowledged_sent = 0;      ///< bytes
    std::uint32_t unacknowledged_received = 0;  ///< bytes
    std::map<std::uint32_t, Logical> logicals{};
  };

  Wakeup wakeup_;
  mutable std::mutex mutex_;
  std::condition_variable received_;
  std::list<std::shared_ptr<Physical>> physicals_;
};

/// An ordered stream of messages in both directions. Only wait_until_closed() blocks.
class LogicalConnection {
 public:
  LogicalConnection(LogicalConnection&&) noexcept = default;
  LogicalConnection& operator=(LogicalConnection&&) = delete;
  ~LogicalConnection();

  /// A message to a peer that has gone is dropped.
  void send(std::span<const std::byte> message);
  std::optional<std::vector<std::byte>> receive();
  /// kNone as long as there is a message to receive.
  [[nodiscard]] Multiplexer::End end() const;

  /// Whether the peer's process has left much unread, as when a debugger has stopped it. Messages that can
  /// wait should then do so: TCP takes a receive buffer that stays full for a host that does not answer.
  [[nodiscard]] bool is_congested() const;

  void close();
  /// After close(), waits until the peer's process has read everything.
  void wait_until_closed(std::chrono::steady_clock::time_point deadline) const;

 private:
  friend class Multiplexer;

  LogicalConnection(std::shared_ptr<Multiplexer> multiplexer, std::shared_ptr<Multiplexer::Physical> physical,
                    std::uint32_t number)
      : multiplexer_(std::move(multiplexer)), physical_(std::move(physical)), number_(number) {}

  [[nodiscard]] Multiplexer::Logical& state() const { return physical_->logicals.find(number_)->second; }

  std::shared_ptr<Multiplexer> multiplexer_;
  std::shared_ptr<Multiplexer::Physical> physical_;
  std::uint32_t number_;
};

}  // namespace tutti::bootstrap
