// Tree, for small all-reduce, reduce and broadcast across hosts. Each host's leader is the parent of the
// host's other ranks. The leaders form two trees, whose top ranks are linked (layout/rank_map.hpp).
//
// Steps:  all-reduce reduces up the trees, the two top ranks exchange their sums, and the result is broadcast
//         down: 2 log H steps for H hosts, and one step for two hosts. Reduce and broadcast use the same
//         edges, towards or away from the collective's root.
// Bytes:  the whole buffer on each edge, and for all-reduce in both directions.
// Reuse:  by credits (device/fifo.hpp). In place, a piece is overwritten by or after the hop that reads it.
//
// Each leader produces a partial result. Both top ranks add the same two values in the same order, so all
// ranks get the same bits.
#pragma once

#include <cstdint>

#include "algorithms/cost.hpp"
#include "device/hop.hpp"
#include "layout/device_comm.hpp"
#include "support/math.hpp"

namespace tutti {

class TreeSchedule {
 public:
  constexpr TreeSchedule(const DeviceComm& comm, const Work& work)
      : rank_map_(comm.rank_map), work_(work), rank_(comm.rank) {}

  [[nodiscard]] constexpr std::uint64_t chunk_bytes() const { return work_.piece; }
  [[nodiscard]] constexpr int hops() const { return has_root(work_.kind) ? 1 : 2; }

  [[nodiscard]] constexpr Hop hop(std::uint64_t at, int index) const {
    const int up_index = has_root(work_.kind) ? index_towards_root() : 0;
    const Peers up = Peers::only(up_index != Peers::kNone ? rank_map_.tree[up_index] : Peers::kNone);
    const Peers down{rank_map_.tree, rank_map_.degree, up_index};
    const bool going_up = work_.kind == Kind::kReduce || (work_.kind == Kind::kAllReduce && index == 0);
    const bool at_root = up_index == Peers::kNone;

    Hop hop{.from = going_up ? down : up,
            .own = going_up || at_root ? work_.in + at : nullptr,
            .completes = at_root,
            .out = !going_up || at_root ? work_.out + at : nullptr,
            .to = going_up ? up : down,
            .bytes = clip(at, work_.piece, work_.bytes)};
    if (has_root(work_.kind) || !is_leader() || host() >= 2) return hop;

    // All-reduce on a top rank. The partial sum is kept in the output; without children it is just the input.
    const bool has_children = rank_map_.degree > 1;
    if (going_up) {
      if (has_children) hop.out = work_.out + at;
    } else {
      hop.own = has_children ? work_.out + at : work_.in + at;
      hop.own_index = host();
      hop.own_is_partial = has_children;
      hop.completes = true;
    }
    return hop;
  }

 private:
  [[nodiscard]] constexpr int host() const { return rank_map_.host_of[rank_]; }
  [[nodiscard]] constexpr bool is_leader() const {
    return rank_map_.ring_index[rank_] == rank_map_.host_start[host()];
  }

  /// The index in RankMap::tree of the neighbour that is nearer to the collective's root; kNone on the root.
  [[nodiscard]] constexpr int index_towards_root() const {
    if (rank_ == work_.root) return Peers::kNone;
    if (!is_leader()) return 0;
    int other = rank_map_.host_of[work_.root];
    if (other == host())
      return rank_map_.degree - (rank_map_.host_start[other + 1] - rank_map_.ring_index[work_.root]);
    for (; other >= 2; other = RankMap::parent_of(other)) {
      if (RankMap::parent_of(other) == host()) return 1 + other - RankMap::first_child_of(host());
    }
    return 0;
  }

  const RankMap& rank_map_;
  const Work& work_;
  int rank_;
};

inline VariantCost tree_cost(Kind kind, RankCounts counts) {
  // The most network steps between two leaves. The first tree is a level deeper than the second, unless the
  // last host is in the second.
  double height = 0;
  int host = counts.hosts - 1;
  for (; host >= 2; host = RankMap::parent_of(host)) height += 2;
  height += host;
  const double remote_peers = min_of(counts.hosts - 1, RankMap::kTreeArity + 1);
  const double local_peers = counts.max_local_ranks - 1;
  const double local_steps = local_peers > 0 ? 2 : 0;
  const double one_way = remote_peers + local_peers + 1;
  VariantCost cost{.link_bytes = local_steps / 2,
                   .rank_bytes = local_peers,
                   .memory_bytes = has_root(kind) ? one_way : 2 * one_way + 1,
                   .steps = has_root(kind) ? 1 : 2 + local_steps,
                   .startup_steps = has_root(kind) ? local_steps : 0,
                   .network = {.bytes = remote_peers, .fan_out = remote_peers}};
  (has_root(kind) ? cost.network.startup_steps : cost.network.steps) = height;
  return cost;
}

}  // namespace tutti
