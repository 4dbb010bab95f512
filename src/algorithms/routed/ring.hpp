// Ring and hierarchical: data travels around a ring of members. In the ring variant, for links that are not
// all-to-all, each rank is a member. In the hierarchical variant each host is a member, and there are as many
// parallel rings (rails) as the smallest host has ranks. Rail r runs through the r-th rank of each host, the
// rail rank, which reduces the inputs of the host's ranks and distributes the results to them.
//
// Steps:  with N members, N - 1 to reduce a chunk and N - 1 to broadcast it. Broadcast and reduce pass each
//         piece once along the chain that starts or ends at the root's member.
// Bytes:  from one member to the next, 2(N-1)/N of the buffer for all-reduce, (N-1)/N for all-gather and
//         reduce-scatter, and the whole buffer for broadcast and reduce, divided equally among the rails.
// Reuse:  by credits (device/fifo.hpp). A hop waits only for earlier hops of the schedule, and at most two
//         pieces enter a FIFO before one is consumed, so the ranks cannot deadlock. In place, a piece is
//         overwritten only by its result, which cannot exist before the piece was sent.
//
// Partial results are added in ring order. They travel in the element type, or in fp32 for fp16 and fp8.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/cost.hpp"
#include "device/hop.hpp"
#include "layout/device_comm.hpp"
#include "support/math.hpp"

namespace tutti {

/// A step has 2 * rails + 1 hops: a send to each rail rank of the member, the ring_hop() of this rank's own
/// rail, and a receive from each rail rank. A hop that does not apply to this rank is empty.
template <bool kFlat>
class BasicRingSchedule {
 public:
  constexpr BasicRingSchedule(const DeviceComm& comm, const Work& work)
      : rank_map_(comm.rank_map),
        work_(work),
        members_(kFlat ? comm.ranks() : rank_map_.hosts),
        rails_(kFlat ? 1 : rank_map_.min_local_ranks),
        member_(member_of(comm.rank)),
        local_index_(rank_map_.ring_index[comm.rank] - member_start(member_)) {}

  [[nodiscard]] constexpr std::uint64_t chunk_bytes() const {
    if (has_part_per_rank(work_.kind)) return work_.piece;
    return std::uint64_t{work_.piece} * rails_ * (work_.kind == Kind::kAllReduce ? members_ : 1);
  }

  [[nodiscard]] constexpr int hops() const { return steps() * (2 * rails_ + 1); }

  [[nodiscard]] constexpr Hop hop(std::uint64_t chunk, int index) const {
    const int hop_in_step = index % (2 * rails_ + 1);
    const bool is_ring_hop = hop_in_step == rails_;
    const int rail = is_ring_hop ? local_index_ : hop_in_step % (rails_ + 1);
    if (is_ring_hop ? local_index_ >= rails_ : rail == local_index_) return {};
    const Piece piece = piece_of(chunk, index / (2 * rails_ + 1), rail);
    if (piece.bytes == 0) return {};
    if (is_ring_hop) return ring_hop(piece);

    const Peers rail_rank = Peers::only(rank_at(member_, rail));
    if (hop_in_step < rails_) {
      if (!piece.reducing && !owns(piece)) return {};
      return {.own = work_.in + piece.in, .to = rail_rank, .bytes = piece.bytes};
    }
    if (!piece.broadcasting && !owns(piece)) return {};
    return {.from = rail_rank, .out = work_.out + piece.out, .bytes = piece.bytes};
  }

 private:
  /// A piece's reduction ends, and its broadcast begins, at its owner: rank `owner_index` of `owner_member`.
  struct Piece {
    int owner_member = 0;
    int owner_index = 0;
    bool reducing = false;
    bool broadcasting = false;
    std::uint64_t in = 0;
    std::uint64_t out = 0;
    std::uint32_t bytes = 0;
  };

  [[nodiscard]] constexpr int member_of(int rank) const {
    return kFlat ? rank_map_.ring_index[rank] : rank_map_.host_of[rank];
  }
  [[nodiscard]] constexpr int member_start(int member) const {
    return kFlat ? member : rank_map_.host_start[member];
  }
  [[nodiscard]] constexpr int member_size(int member) const {
    return member_start(member + 1) - member_start(member);
  }
  [[nodiscard]] constexpr int rank_at(int member, int index) const {
    return rank_map_.ring[member_start(member) + index];
  }
  /// The member `steps` places before this one in the ring, for `steps` up to 2 * members_.
  [[nodiscard]] constexpr int member_before(int steps) const {
    return (member_ + 2 * members_ - steps) % members_;
  }
  [[nodiscard]] constexpr bool owns(const Piece& piece) const {
    return piece.owner_member == member_ && piece.owner_index == local_index_;
  }

  /// If a host has more ranks than there are rails, a call with a part for each rank takes several laps.
  [[nodiscard]] constexpr int steps() const {
    if (has_part_per_rank(work_.kind))
      return members_ * (kFlat ? 1 : ceil_div(rank_map_.max_local_ranks, rails_));
    return has_root(work_.kind) ? 1 : 2 * members_ - 1;
  }

  [[nodiscard]] constexpr Piece piece_of(std::uint64_t chunk, int step, int rail) const {
    Piece piece{.reducing = reduces(work_.kind), .broadcasting = !reduces(work_.kind)};
    std::uint64_t at = chunk;
    std::uint64_t part = 0;
    if (has_root(work_.kind)) {
      piece.owner_member = member_of(work_.root);
      piece.owner_index = rank_map_.ring_index[work_.root] - member_start(piece.owner_member);
      at += static_cast<std::uint64_t>(rail) * work_.piece;
    } else if (has_part_per_rank(work_.kind)) {
      piece.owner_member = member_before(step % members_ + (piece.reducing ? 1 : 0));
      piece.owner_index = step / members_ * rails_ + rail;
      if (piece.owner_index >= member_size(piece.owner_member)) return {};
      part = rank_at(piece.owner_member, piece.owner_index) * work_.bytes;
    } else {  // all-reduce: a lap that reduces and ends at the owner, then a lap that broadcasts
      piece = {member_before(step + 1), rail, step < members_, step >= members_ - 1};
      at += static_cast<std::uint64_t>(piece.owner_member * rails_ + rail) * work_.piece;
    }
    piece.in = at + (input_has_part_per_rank(work_.kind) ? part : 0);
    piece.out = at + (output_has_part_per_rank(work_.kind) ? part : 0);
    piece.bytes = clip(at, work_.piece, work_.bytes);
    return piece;
  }

  [[nodiscard]] constexpr Hop ring_hop(const Piece& piece) const {
    const Peers member_peers{rank_map_.ring + member_start(member_), member_size(member_), local_index_};
    const int previous = rank_at(member_before(1), local_index_);
    const int next = rank_at(member_before(members_ - 1), local_index_);
    const bool at_owner_member = piece.owner_member == member_;

    Hop hop{.completes = at_owner_member, .bytes = piece.bytes};
    if (piece.reducing) {
      hop.from = member_peers;
      if (member_before(1) != piece.owner_member) hop.from.also = previous;
    } else if (!owns(piece)) {
      hop.from.also = at_owner_member ? rank_at(member_, piece.owner_index) : previous;
    }
    if (piece.broadcasting) {
      hop.to = member_peers;
      if (member_before(members_ - 1) != piece.owner_member) hop.to.also = next;
    } else if (!owns(piece)) {
      hop.to.also = at_owner_member ? rank_at(member_, piece.owner_index) : next;
    }
    if (piece.reducing || owns(piece)) hop.own = work_.in + piece.in;
    if (piece.broadcasting || owns(piece)) hop.out = work_.out + piece.out;
    return hop;
  }

  const RankMap& rank_map_;
  const Work& work_;
  int members_;
  int rails_;
  int member_;
  int local_index_;  ///< this rank's index within its member
};

using RingSchedule = BasicRingSchedule<true>;
using HierarchicalSchedule = BasicRingSchedule<false>;

inline VariantCost ring_cost(Kind kind, RankCounts counts) {
  const double p = counts.ranks;
  VariantCost cost{.rank_bytes = p - 1, .memory_bytes = 3 * p, .steps = p, .startup_steps = 1};
  if (has_root(kind)) cost = {.rank_bytes = 1, .memory_bytes = 3, .steps = 1, .startup_steps = p - 1};
  if (kind == Kind::kAllReduce) {
    cost.pieces_per_chunk = static_cast<std::uint32_t>(counts.ranks);
    cost.rank_bytes = 2 * (p - 1) / p;
    cost.memory_bytes = 3 * cost.rank_bytes + 1;
    cost.steps = 2 * p - 1;
  }
  cost.link_bytes = cost.rank_bytes;
  cost.uses_ring_links = true;
  if (counts.hosts > 1)
    cost.network = {.bytes = cost.rank_bytes,
                    .steps = cost.steps - 1,
                    .startup_steps = has_root(kind) ? counts.hosts : 0.0};
  if (counts.hosts == 1 && has_root(kind)) cost.steps = 2;  // fitted: a hop takes about two rounds
  return cost;
}

inline VariantCost hierarchical_cost(Kind kind, RankCounts counts) {
  const double rails = counts.min_local_ranks;
  const double hosts = counts.hosts;
  const double local_peers = counts.max_local_ranks - 1;
  if (has_part_per_rank(kind)) {
    const double parts = ceil_div(counts.max_local_ranks, counts.min_local_ranks) * hosts;  // on one rail
    const double remote_parts = parts - parts / hosts;
    return {.link_bytes = local_peers > 0 ? parts : 0,
            .rank_bytes = parts * local_peers,
            .memory_bytes = parts * (2 * local_peers + 3),
            .steps = parts * rails,
            .network = {.bytes = remote_parts, .steps = remote_parts}};
  }
  VariantCost cost{.pieces_per_chunk = static_cast<std::uint32_t>(counts.min_local_ranks),
                   .link_bytes = local_peers > 0 ? 2 / rails : 0,
                   .rank_bytes = (local_peers + rails - 1) / rails};
  if (has_root(kind)) {
    cost.network = {.bytes = 1 / rails, .startup_steps = hosts - 1};
    cost.memory_bytes = 2 * cost.rank_bytes + 3 / rails;
    cost.steps = rails;
  } else {
    cost.pieces_per_chunk *= static_cast<std::uint32_t>(counts.hosts);
    cost.network = {.bytes = 2 * (hosts - 1) / hosts / rails, .steps = 2 * (hosts - 1)};
    cost.memory_bytes = 2 * cost.rank_bytes + 3 * cost.network.bytes + 1 / rails;
    cost.steps = 2 * hosts * rails - 1;
  }
  return cost;
}

}  // namespace tutti
