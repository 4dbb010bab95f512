// A rank's side of a meeting: the exchange of small records, away from the device.
//
// The place of the meeting sends all records to the first eight ranks. In a larger meeting, each rank passes
// them on to eight more, so that what any process sends grows no faster than the number of ranks.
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

class Listener;

/// What ends a wait for other ranks.
struct WaitLimits {
  std::optional<std::chrono::duration<double>> timeout;
  std::stop_token stop;
  std::function<void()> check;  ///< throws if a rank that is awaited will never come
  std::chrono::seconds host_timeout = Network{}.host_timeout;
  std::optional<std::chrono::duration<double>> warning_time;
  std::string label;  ///< for the warning
};

class Session {
 public:
  Session(const BootstrapHandle& handle, int rank, int ranks, WaitLimits limits = {})
      : Session(handle, Hello::Purpose::kExchange, rank, ranks, std::move(limits)) {}

  /// With a venue alone, for one request.
  static Session rpc(const BootstrapHandle& listener, WaitLimits limits = {}) {
    return {listener, Hello::Purpose::kRpc, 0, 1, std::move(limits)};
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }

  /// Collective. The address of the meeting's place that all ranks could reach.
  Address agree_on_address();

  /// Lets this rank pass records on. All ranks must call it, or none. `own` must outlast the session.
  void forward_through(Listener& own) { listener_ = &own; }

  /// Returns every rank's record, once all have given theirs. Throws if any rank has failed.
  template <class Record>
  std::vector<Record> all_gather(const Record& own) {
    static_assert(sizeof(Slice) + sizeof(Record) <= kMaxRecordBytes);
    std::vector<Record> records(static_cast<std::size_t>(ranks_));
    gather(bytes_of(own), std::as_writable_bytes(std::span(records)));
    return records;
  }

  void barrier() { exchange({}, {}, {}); }

  /// Sends a record, and waits for nothing.
  template <class Record>
  void send(const Record& record) {
    connection_.send(bytes_of(record));
  }

  template <class Answer, class Request>
  Answer call(const Request& request) {
    send(request);
    Answer answer{};
    hear(connection_, std::as_writable_bytes(std::span(&answer, 1)));
    return answer;
  }

  /// Tells the other ranks why this one is giving up.
  void report_failure(const Error& error) { connection_.send(error); }

 private:
  using Clock = std::chrono::steady_clock;

  Session(const BootstrapHandle& handle, Hello::Purpose purpose, int rank, int ranks, WaitLimits limits);

  [[nodiscard]] Socket reach();
  void gather(std::span<const std::byte> own, std::span<std::byte> all);
  /// With the meeting's place alone.
  void exchange(std::span<const std::byte> own, Slice wanted, std::span<std::byte> into);
  void branch_out();
  void hear(Connection& source, std::span<std::byte> into);
  /// False if nothing has come yet.
  bool try_to_hear(Connection& source, std::span<std::byte> into);
  void check_patience(Clock::time_point start);
  /// For example "; rank 3 is missing". Empty if that cannot be learnt.
  [[nodiscard]] std::string call_roll() const;

  BootstrapHandle handle_;
  Hello::Purpose purpose_;
  int rank_;
  int ranks_;
  WaitLimits limits_;
  std::uint8_t reached_ = 0;  ///< which of the invitation's addresses
  Connection connection_;

  Listener* listener_ = nullptr;  ///< until it has branched out
  std::optional<Connection> parent_;
  std::vector<Connection> children_;
};

}  // namespace tutti::bootstrap
