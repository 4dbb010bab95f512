// Each rank's host and position in the ring and the trees. plan/placement.hpp builds the tables.
#pragma once

#include <array>
#include <bit>

namespace tutti {

/// The ranks of a host are consecutive in the ring. The first of them is the host's leader.
struct RankMap {
  /// The leaders form two trees. Their roots, the leaders of hosts 0 and 1, are each other's parent.
  static constexpr int kTreeArity = 3;
  static constexpr int parent_of(int host) { return host < 2 ? 1 - host : (host - 2) / kTreeArity; }
  static constexpr int first_child_of(int host) { return kTreeArity * host + 2; }

  /// This rank's place in one of the two binary trees of its rail. Rail r has the r-th rank of each host.
  struct RailTree {
    /// Up to two ranks on other hosts, then the other ranks of this host. Empty if the rank is on no rail.
    const int* children = nullptr;
    int child_count = 0;
    int parent = -1;  ///< -1 at the root, and if the rank is on no rail
    int depth = 0;    ///< the network steps from the root to this rank's host
  };

  /// The greatest RailTree::depth.
  static constexpr int rail_tree_height_of(int hosts) {
    return static_cast<int>(std::bit_width(static_cast<unsigned>(hosts) / 2));
  }

  const int* ring = nullptr;        ///< the rank at each ring index
  const int* ring_index = nullptr;  ///< each rank's index in `ring`
  const int* host_of = nullptr;     ///< each rank's host
  const int* host_start = nullptr;  ///< each host's first ring index, followed by the number of ranks
  /// This rank's `degree` tree neighbours, parent first. A leader's children are other leaders and the other
  /// ranks of its host.
  const int* tree = nullptr;
  int degree = 0;
  int hosts = 1;
  int min_local_ranks = 1;  ///< the fewest ranks that any host has
  int max_local_ranks = 1;
  int rail_tree_height = 0;
  std::array<RailTree, 2> rail_trees{};
};

}  // namespace tutti
