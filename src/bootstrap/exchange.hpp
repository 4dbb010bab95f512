// One meeting, as the place that holds it sees it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// What it throws must end the meeting.
class Exchange {
 public:
  /// `connection` must outlast the meeting.
  void seat(const Hello& hello, Connection& connection);
  /// What a seated rank has sent for this exchange.
  void take(int rank, std::span<const std::byte> body);
  void answer_if_complete();

  [[nodiscard]] bool is_full() const { return seated_ == seats_.size(); }
  [[nodiscard]] MissingRanks missing_ranks() const;

 private:
  struct Seat {
    Connection* connection = nullptr;
    bool local = false;  ///< in this process
    bool spoken = false;
    Slice wanted;
  };

  std::vector<Seat> seats_;  ///< by rank
  std::size_t seated_ = 0;
  std::size_t spoken_ = 0;
  std::vector<std::byte> records_;
};

}  // namespace tutti::bootstrap
