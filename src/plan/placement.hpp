// Which ranks share a host, the ring order, and each rank's neighbours in the rings and the trees.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layout/rank_map.hpp"

namespace tutti {

class Placement {
 public:
  struct Location {
    std::uint64_t host = 0;  ///< any number that is unique to the host
    int ring_order = 0;      ///< orders the ranks of one host in the ring; ties go by rank
  };

  /// All ranks on one host, in rank order.
  explicit Placement(int ranks = 1) : Placement(std::vector<Location>(static_cast<std::size_t>(ranks))) {}
  /// Hosts are numbered in the order of their lowest ranks.
  explicit Placement(std::span<const Location> locations);

  [[nodiscard]] int ranks() const { return static_cast<int>(ring_.size()); }
  [[nodiscard]] int hosts() const { return static_cast<int>(host_start_.size()) - 1; }
  [[nodiscard]] int min_local_ranks() const { return min_local_ranks_; }
  [[nodiscard]] int max_local_ranks() const { return max_local_ranks_; }
  [[nodiscard]] int ring_index(int rank) const { return ring_index_[rank]; }
  [[nodiscard]] int host_of(int rank) const { return host_of_[rank]; }
  [[nodiscard]] std::span<const int> ranks_on(int host) const;
  /// The index of `rank` among the ranks of its host, in ring order.
  [[nodiscard]] int local_rank(int rank) const { return ring_index_[rank] - host_start_[host_of(rank)]; }
  /// The rank `distance` positions after `rank` in the ring. `distance` may be -1.
  [[nodiscard]] int after(int rank, int distance) const {
    return ring_[(ring_index_[rank] + ranks() + distance) % ranks()];
  }

  /// The ranks on other hosts with which `rank` may exchange pieces in the rings or the trees, sorted.
  [[nodiscard]] std::vector<int> neighbours(int rank) const;

  /// The arrays of `rank`'s RankMap, concatenated for upload to the device.
  [[nodiscard]] std::vector<int> table(int rank) const;
  /// The RankMap that points into a copy of table(rank) at `address`.
  [[nodiscard]] RankMap rank_map(int rank, const int* address) const;

 private:
  /// A RankMap::RailTree that owns its list.
  struct RailTree {
    std::vector<int> children;
    int parent = -1;
    int depth = 0;
  };

  /// RankMap::rail_trees[`which`] for `rank`.
  [[nodiscard]] RailTree rail_tree(int rank, int which) const;
  /// RankMap::tree for `rank`.
  [[nodiscard]] std::vector<int> tree(int rank) const;

  // As in RankMap.
  std::vector<int> ring_;
  std::vector<int> ring_index_;
  std::vector<int> host_of_;
  std::vector<int> host_start_;
  int min_local_ranks_ = INT32_MAX;
  int max_local_ranks_ = 0;
};

}  // namespace tutti
