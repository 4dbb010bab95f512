// Which ranks share a host, the order of the ring, and who is whose neighbour.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layout/rank_map.hpp"

namespace tutti {

class Placement {
 public:
  /// Where a rank is.
  struct Place {
    std::uint64_t host = 0;  ///< any number that names it
    int turn = 0;            ///< ranks of one host sit in this order, and then in their own
  };

  /// All on one host, in rank order.
  explicit Placement(int ranks = 1) : Placement(std::vector<Place>(static_cast<std::size_t>(ranks))) {}
  /// Hosts are numbered in the order of their lowest ranks.
  explicit Placement(std::span<const Place> places);

  [[nodiscard]] int ranks() const { return static_cast<int>(order_.size()); }
  [[nodiscard]] int hosts() const { return static_cast<int>(starts_.size()) - 1; }
  [[nodiscard]] int fewest() const { return fewest_; }
  [[nodiscard]] int most() const { return most_; }
  [[nodiscard]] int seat(int rank) const { return seats_[rank]; }
  [[nodiscard]] int home(int rank) const { return homes_[rank]; }
  [[nodiscard]] std::span<const int> ranks_on(int host) const;
  /// A rank's place among those of its host.
  [[nodiscard]] int index(int rank) const { return seats_[rank] - starts_[home(rank)]; }
  /// The rank that is `steps` seats further round the ring, which may be -1.
  [[nodiscard]] int after(int rank, int steps) const {
    return order_[(seats_[rank] + ranks() + steps) % ranks()];
  }

  /// The ranks on other hosts with which `rank` may exchange pieces in the rings or the tree, in order.
  [[nodiscard]] std::vector<int> neighbours(int rank) const;

  /// What `rank`'s kernels need to know, as one table.
  [[nodiscard]] std::vector<int> table(int rank) const;
  /// The same, once that table is at `address`.
  [[nodiscard]] Seating seating(int rank, const int* address) const;

 private:
  [[nodiscard]] std::vector<int> tree(int rank) const;

  std::vector<int> order_;
  std::vector<int> seats_;
  std::vector<int> homes_;
  std::vector<int> starts_;
  int fewest_ = INT32_MAX;
  int most_ = 0;
};

}  // namespace tutti
