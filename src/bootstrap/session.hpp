// A rank's side of an exchange: an all-gather of small records over sockets.
//
// The server sends all records to the first eight ranks. In a larger exchange each rank forwards them to
// eight more, so that the bytes that any process sends grow only linearly with the number of ranks.
#pragma once

#include <rccl/rccl.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// Throws ncclInvalidArgument if `id` did not come from ncclGetUniqueId, and ncclInvalidUsage if this
/// process could never join it.
BootstrapHandle handle_from_id(const ncclUniqueId& id);
ncclUniqueId id_from_handle(const BootstrapHandle& handle);

/// Whether a rank's listener answers within `time`. It does not if it has closed, its process is stopped, or
/// its host cannot be reached. Making the connection may take `time` too.
bool answers(const BootstrapHandle& listener, std::chrono::milliseconds time) noexcept;
/// Whether a rank's listener is known to have closed. False if it is silent for `time`.
bool has_closed(const BootstrapHandle& listener, std::chrono::milliseconds time);

class Listener;

/// The timeouts and abort conditions of a wait for other ranks.
struct WaitLimits {
  std::optional<std::chrono::duration<double>> timeout;  ///< TUTTI_TIMEOUT
  std::stop_token stop;                                  ///< requested by ncclCommAbort
  std::function<void()> check;                           ///< throws if an awaited rank will never arrive
  /// How long a peer's machine may be unreachable.
  std::chrono::seconds host_timeout = SocketSettings{}.host_timeout;
  std::optional<std::chrono::duration<double>> warning_time;  ///< TUTTI_WARN_TIME
  std::string label;                                          ///< for the warning
};

/// One rank's end of an exchange, or of an RPC. The server is the listener at `handle`.
class Session {
 public:
  Session(const BootstrapHandle& handle, int rank, int ranks, WaitLimits limits = {})
      : Session(handle, Hello::Purpose::kExchange, rank, ranks, std::move(limits)) {}

  /// A session for a single call() to `listener`, without other ranks.
  static Session rpc(const BootstrapHandle& listener, WaitLimits limits = {}) {
    return {listener, Hello::Purpose::kRpc, 0, 1, std::move(limits)};
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }

  /// Collective. Returns the address at which this rank must listen so that all ranks can reach it. That is
  /// loopback if they share one and none has named an interface.
  Address agree_on_address(const SocketSettings& network);

  /// Lets ranks forward the records of all_gather() to each other, through their listeners.
  /// All ranks must call this, or none. `own` must outlive the session.
  void forward_through(Listener& own) { listener_ = &own; }

  /// Returns every rank's record, once all ranks have sent one. Throws if any rank has failed.
  template <class Record>
  std::vector<Record> all_gather(const Record& own) {
    static_assert(sizeof(RankRange) + sizeof(Record) <= kMaxRecordBytes);
    std::vector<Record> records(static_cast<std::size_t>(ranks_));
    gather(bytes_of(own), std::as_writable_bytes(std::span(records)));
    return records;
  }

  void barrier() { exchange({}, {}, {}); }

  /// Sends a record without waiting for an answer.
  template <class Record>
  void send(const Record& record) {
    connection_.send(bytes_of(record));
  }

  template <class Answer, class Request>
  Answer call(const Request& request) {
    send(request);
    Answer answer{};
    receive(connection_, std::as_writable_bytes(std::span(&answer, 1)));
    return answer;
  }

  /// Sends `error` to the other ranks, through the server.
  void report_failure(const Error& error) { connection_.send(error); }

 private:
  using Clock = std::chrono::steady_clock;

  Session(const BootstrapHandle& handle, Hello::Purpose purpose, int rank, int ranks, WaitLimits limits);

  [[nodiscard]] Socket connect_to_server();
  void gather(std::span<const std::byte> own, std::span<std::byte> all);
  /// Sends `own` to the server and receives the `wanted` records directly, bypassing the tree.
  void exchange(std::span<const std::byte> own, RankRange wanted, std::span<std::byte> into);
  /// Connects `parent_` and `children_`, along which records are forwarded.
  void build_tree();
  void receive(Connection& source, std::span<std::byte> into);
  /// False if no frame has arrived yet.
  bool try_receive(Connection& source, std::span<std::byte> into);
  /// Applies `limits_` to a wait that began at `start`. This raises the ncclTimeout of init.
  void check_limits(Clock::time_point start);
  /// For example "; rank 3 is missing". Empty if the server does not say.
  [[nodiscard]] std::string describe_missing_ranks() const;

  BootstrapHandle handle_;
  Hello::Purpose purpose_;
  int rank_;
  int ranks_;
  WaitLimits limits_;
  std::uint8_t address_index_ = 0;  ///< the entry of handle_.addresses_to_try() that is connected
  Connection connection_;

  Listener* listener_ = nullptr;  ///< null after build_tree()
  std::optional<Connection> parent_;
  std::vector<Connection> children_;
};

}  // namespace tutti::bootstrap
