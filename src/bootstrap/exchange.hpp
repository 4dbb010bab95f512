// The server's side of an exchange: collects one record from every rank, then answers all ranks.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// If a method throws, the caller must fail the whole exchange.
class Exchange {
 public:
  /// `connection` must outlive the Exchange.
  void add_rank(const Hello& hello, Connection& connection);
  /// Stores the RankRange and the record in `body`, from a rank that has joined.
  void add_record(int rank, std::span<const std::byte> body);
  void answer_if_complete();

  [[nodiscard]] bool is_full() const { return num_joined_ == ranks_.size(); }
  /// The ranks that have not joined or, once all have joined, have not sent their record.
  [[nodiscard]] MissingRanks missing_ranks() const;

 private:
  struct RankState {
    Connection* connection = nullptr;
    bool local = false;  ///< the rank is in the server's process
    bool received = false;
    RankRange wanted;
  };

  std::vector<RankState> ranks_;  ///< by rank
  std::size_t num_joined_ = 0;
  std::size_t num_received_ = 0;
  std::vector<std::byte> records_;
};

}  // namespace tutti::bootstrap
