// A rank's side of a meeting: the exchange of small records, away from the device.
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
Invitation read_invitation(const ncclUniqueId& id);
ncclUniqueId write_invitation(const Invitation& invitation);

/// What ends a wait for other ranks.
struct Patience {
  std::optional<std::chrono::duration<double>> timeout;
  std::stop_token stop;
  std::function<void()> check;  ///< throws if a rank that is awaited will never come
  std::chrono::seconds host_timeout = Network{}.host_timeout;
  std::optional<std::chrono::duration<double>> warning_time;
  std::string label;  ///< for the warning
};

class Session {
 public:
  Session(const Invitation& invitation, int rank, int ranks, Patience patience = {})
      : Session(invitation, Hello::Purpose::kMeeting, rank, ranks, std::move(patience)) {}

  /// With a venue alone, for one request.
  static Session errand(const Invitation& venue, Patience patience = {}) {
    return {venue, Hello::Purpose::kErrand, 0, 1, std::move(patience)};
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }

  /// Returns every rank's record, once all have given theirs. Throws if any rank has failed.
  template <class Record>
  std::vector<Record> all_gather(const Record& own) {
    tell(own);
    std::vector<Record> records(static_cast<std::size_t>(ranks_));
    hear(std::as_writable_bytes(std::span(records)));
    return records;
  }

  void barrier() { all_gather(std::byte{}); }

  /// Sends a record, and waits for nothing.
  template <class Record>
  void tell(const Record& record) {
    connection_.send(bytes_of(record));
  }

  template <class Answer, class Request>
  Answer ask(const Request& request) {
    tell(request);
    Answer answer{};
    hear(std::as_writable_bytes(std::span(&answer, 1)));
    return answer;
  }

  /// Tells the other ranks why this one is giving up.
  void abandon(const Error& error) { connection_.send(error); }

 private:
  using Clock = std::chrono::steady_clock;

  Session(const Invitation& invitation, Hello::Purpose purpose, int rank, int ranks, Patience patience);

  [[nodiscard]] Socket reach();
  void hear(std::span<std::byte> into);
  void check_patience(Clock::time_point start);
  /// For example "; rank 3 is missing". Empty if that cannot be learnt.
  [[nodiscard]] std::string call_roll() const;

  Invitation invitation_;
  Hello::Purpose purpose_;
  int rank_;
  int ranks_;
  Patience patience_;
  Connection connection_;
};

}  // namespace tutti::bootstrap
