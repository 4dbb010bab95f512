// Which ranks share a host, and in what order they pass data on. plan/placement.hpp makes the tables.
#pragma once

namespace tutti {

/// A rank's seat is its place in the ring. The ranks of a host sit together, and its first is its leader.
struct RankMap {
  /// The leaders form two trees, whose tops, those of hosts 0 and 1, are each other's parent.
  static constexpr int kTreeArity = 3;
  static constexpr int parent_of(int host) { return host < 2 ? 1 - host : (host - 2) / kTreeArity; }
  static constexpr int first_child_of(int host) { return kTreeArity * host + 2; }

  const int* ring = nullptr;        ///< the rank in each seat
  const int* ring_index = nullptr;  ///< by rank
  const int* host_of = nullptr;     ///< each rank's host
  const int* host_start = nullptr;  ///< each host's first seat, and then the number of ranks
  /// This rank's neighbours in the tree: its parent or leader, its children, and the others of its host.
  const int* tree = nullptr;
  int degree = 0;
  int hosts = 1;
  int min_local_ranks = 1;  ///< ranks on any host
  int max_local_ranks = 1;
};

}  // namespace tutti
