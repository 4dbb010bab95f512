// Double tree, for all-reduce across many hosts. As in the hierarchical variant (algorithms/routed/ring.hpp),
// rail r runs through the r-th rank of each host, which reduces the host's inputs and distributes the
// results. But each rail has two binary trees in place of a ring (RankMap::rail_trees), and half of its
// pieces go up and down each. No host has children in both trees, so all send about the same.
//
// Steps:  2 log2 H for H hosts, and one more for each further piece on a tree: a chunk is a pipeline of
//         Work::pipelined_pieces pieces on each tree.
// Bytes:  at most twice the buffer from each host, divided equally among the rails.
// Reuse:  by credits (device/fifo.hpp). In place, a piece is overwritten only by its result.
//
// A piece that is sent between hosts in one step is received in the next. Order the hops of all ranks by
// step, then by tree, and then: local sends, hops down from the leaves to the root, hops up from the root to
// the leaves, local receives. Each rank runs its hops in that order, a hop waits only for earlier ones, and
// no FIFO holds more than two pieces. So the ranks cannot deadlock.
//
// Only a tree's root completes a result, so all ranks get the same bits.
#pragma once

#include <cstdint>

#include "algorithms/cost.hpp"
#include "device/hop.hpp"
#include "layout/device_comm.hpp"
#include "support/math.hpp"

namespace tutti {

/// A step has, for each tree, a send to each rail rank of the host, the hops down and up this rank's own
/// rail, and a receive from each rail rank. A hop that does not apply to this rank is empty.
class DoubleTreeSchedule {
 public:
  constexpr DoubleTreeSchedule(const DeviceComm& comm, const Work& work)
      : rank_map_(comm.rank_map), work_(work), rank_(comm.rank), rails_(rank_map_.min_local_ranks) {}

  [[nodiscard]] constexpr std::uint64_t chunk_bytes() const {
    return std::uint64_t{work_.piece} * rails_ * 2 * work_.pipelined_pieces;
  }

  [[nodiscard]] constexpr int hops() const {
    return (work_.pipelined_pieces + 2 * rank_map_.rail_tree_height) * 2 * hops_per_tree();
  }

  [[nodiscard]] constexpr Hop hop(std::uint64_t chunk, int index) const {
    const int turn = index / hops_per_tree();
    const int position = index - turn * hops_per_tree();
    const RankMap::RailTree tree = turn % 2 == 0 ? rank_map_.rail_trees[0] : rank_map_.rail_trees[1];
    const bool is_send = position < rails_;
    const bool is_receive = position >= rails_ + 2;
    const bool going_up = is_send || position == rails_ + 1;
    // Piece n of a tree is at its root in step n + height.
    const int piece = turn / 2 - rank_map_.rail_tree_height + (going_up ? tree.depth : -tree.depth);
    if (piece < 0 || piece >= work_.pipelined_pieces) return {};

    const int host_start = rank_map_.host_start[rank_map_.host_of[rank_]];
    const int own_rail = rank_map_.ring_index[rank_] - host_start;
    const bool is_local = is_send || is_receive;
    const int rail = is_local ? position - (is_send ? 0 : rails_ + 2) : own_rail;
    if (is_local ? rail == own_rail : own_rail >= rails_) return {};
    const std::uint64_t at = chunk + (std::uint64_t{2} * piece + turn % 2) * rails_ * work_.piece +
                             std::uint64_t{work_.piece} * rail;
    const std::uint32_t bytes = clip(at, work_.piece, work_.bytes);
    if (bytes == 0) return {};

    const Peers up = Peers::only(is_local ? rank_map_.ring[host_start + rail] : tree.parent);
    const Peers down = is_local ? Peers{} : Peers{tree.children, tree.child_count};
    if (!is_local && tree.depth == 0) {  // the root turns a piece round in one hop
      if (!going_up) return {};
      return {.from = down,
              .own = work_.in + at,
              .completes = true,
              .out = work_.out + at,
              .to = down,
              .bytes = bytes};
    }
    if (going_up) return {.from = down, .own = work_.in + at, .to = up, .bytes = bytes};
    return {.from = up, .out = work_.out + at, .to = down, .bytes = bytes};
  }

 private:
  [[nodiscard]] constexpr int hops_per_tree() const { return 2 * rails_ + 2; }

  const RankMap& rank_map_;
  const Work& work_;
  int rank_;
  int rails_;
};

inline VariantCost double_tree_cost(Kind /*kind*/, RankCounts counts) {
  const double rails = counts.min_local_ranks;
  const double local_peers = counts.max_local_ranks - 1;
  // An edge carries half of the buffer in each direction, and a host has up to four in the two trees. While
  // the pipeline fills, a rank sends to its two children; once it is full, over all its edges. Each further
  // chunk is given one step too many, so that the hierarchical variant, which sends less, wins a near tie.
  const double edge_pairs = min_of(counts.hosts, 4) / 2.0;
  VariantCost cost{.pieces_per_chunk = 2 * static_cast<std::uint32_t>(counts.min_local_ranks),
                   .link_bytes = local_peers > 0 ? 2 / rails : 0,
                   .rank_bytes = (local_peers + rails - 1) / rails,
                   .steps = 4 * rails,
                   .network = {.bytes = edge_pairs / rails,
                               .steps = edge_pairs + 1,
                               .startup_steps = 2.0 * RankMap::rail_tree_height_of(counts.hosts) - 2,
                               .fan_out = 2}};
  cost.memory_bytes = 2 * cost.rank_bytes + 3 * cost.network.bytes + 1 / rails;
  return cost;
}

}  // namespace tutti
