// Ring and hierarchical: data goes round a ring of stations. In the ring variant every rank is a station,
// for links that are not all-to-all. In the hierarchical one every host is, and there are as many rings side
// by side, or rails, as the smallest host has ranks. Rail r runs through the r-th rank of each host, its
// keeper, which combines what the host's ranks hand in and hands out what comes back.
//
// Steps:  with S stations, S - 1 to reduce a chunk and S - 1 to spread it. Broadcast and reduce pass each
//         piece once along the chain that starts or ends at the root's station.
// Bytes:  from one station to the next, 2(S-1)/S of the buffer for all-reduce, (S-1)/S for all-gather and
//         reduce-scatter, and the whole buffer for broadcast and reduce, shared equally among the rails.
// Reuse:  by credits (device/fifo.hpp). A hop waits only for hops that come before it in the schedule, and
//         puts at most two pieces into a pipe before one is taken, so the ranks cannot lock. In place, a
//         piece is overwritten only by its result, which cannot exist before the piece was sent.
//
// Partial results are added in the order of the ring. But for fp16 and fp8, they travel in the element type.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/cost.hpp"
#include "device/hop.hpp"
#include "layout/device_comm.hpp"
#include "support/math.hpp"

namespace tutti {

/// A step has a hop for each rail to hand in, one to keep a rail, and one for each rail to take back.
template <bool kFlat>
class BasicRingSchedule {
 public:
  constexpr BasicRingSchedule(const DeviceComm& comm, const Work& work)
      : rank_map_(comm.rank_map),
        work_(work),
        stations_(kFlat ? comm.ranks() : rank_map_.hosts),
        rails_(kFlat ? 1 : rank_map_.min_local_ranks),
        station_(station_of(comm.rank)),
        index_(rank_map_.ring_index[comm.rank] - start(station_)) {}

  [[nodiscard]] constexpr std::uint64_t chunk_bytes() const {
    if (is_split()) return work_.piece;
    return std::uint64_t{work_.piece} * rails_ * (work_.kind == Kind::kAllReduce ? stations_ : 1);
  }

  [[nodiscard]] constexpr int hops() const { return steps() * (2 * rails_ + 1); }

  [[nodiscard]] constexpr Hop hop(std::uint64_t chunk, int index) const {
    const int turn = index % (2 * rails_ + 1);
    const bool keeping = turn == rails_;
    const int rail = keeping ? index_ : turn % (rails_ + 1);
    if (keeping ? index_ >= rails_ : rail == index_) return {};
    const Piece piece = piece_of(chunk, index / (2 * rails_ + 1), rail);
    if (piece.bytes == 0) return {};
    if (keeping) return keep(piece);

    const Peers keeper = Peers::only(rank_at(station_, rail));
    if (turn < rails_) {
      if (!piece.reducing && !is_mine(piece)) return {};
      return {.own = work_.in + piece.in, .to = keeper, .bytes = piece.bytes};
    }
    if (!piece.spreading && !is_mine(piece)) return {};
    return {.from = keeper, .out = work_.out + piece.out, .bytes = piece.bytes};
  }

 private:
  /// Its reduction ends, and its spreading begins, with the rank that is number `owner` at station `home`.
  struct Piece {
    int home = 0;
    int owner = 0;
    bool reducing = false;
    bool spreading = false;
    std::uint64_t in = 0;
    std::uint64_t out = 0;
    std::uint32_t bytes = 0;
  };

  [[nodiscard]] constexpr bool is_split() const {
    return input_is_split(work_.kind) || output_is_split(work_.kind);
  }
  [[nodiscard]] constexpr int station_of(int rank) const {
    return kFlat ? rank_map_.ring_index[rank] : rank_map_.host_of[rank];
  }
  [[nodiscard]] constexpr int start(int station) const {
    return kFlat ? station : rank_map_.host_start[station];
  }
  [[nodiscard]] constexpr int size(int station) const { return start(station + 1) - start(station); }
  [[nodiscard]] constexpr int rank_at(int station, int index) const {
    return rank_map_.ring[start(station) + index];
  }
  /// For up to twice the number of stations.
  [[nodiscard]] constexpr int behind(int steps) const {
    return (station_ + 2 * stations_ - steps) % stations_;
  }
  [[nodiscard]] constexpr bool is_mine(const Piece& piece) const {
    return piece.home == station_ && piece.owner == index_;
  }

  /// Where hosts have more ranks than there are rails, their parts take several laps.
  [[nodiscard]] constexpr int steps() const {
    if (is_split()) return stations_ * (kFlat ? 1 : ceil_div(rank_map_.max_local_ranks, rails_));
    return has_root(work_.kind) ? 1 : 2 * stations_ - 1;
  }

  [[nodiscard]] constexpr Piece piece_of(std::uint64_t chunk, int step, int rail) const {
    Piece piece{.reducing = reduces(work_.kind), .spreading = !reduces(work_.kind)};
    std::uint64_t at = chunk;
    std::uint64_t part = 0;
    if (has_root(work_.kind)) {
      piece.home = station_of(work_.root);
      piece.owner = rank_map_.ring_index[work_.root] - start(piece.home);
      at += static_cast<std::uint64_t>(rail) * work_.piece;
    } else if (is_split()) {
      piece.home = behind(step % stations_ + (piece.reducing ? 1 : 0));
      piece.owner = step / stations_ * rails_ + rail;
      if (piece.owner >= size(piece.home)) return {};
      part = rank_at(piece.home, piece.owner) * work_.bytes;
    } else {  // it starts just after its home, is complete when it reaches it, and goes round once more
      piece = {behind(step + 1), rail, step < stations_, step >= stations_ - 1};
      at += static_cast<std::uint64_t>(piece.home * rails_ + rail) * work_.piece;
    }
    piece.in = at + (input_is_split(work_.kind) ? part : 0);
    piece.out = at + (output_is_split(work_.kind) ? part : 0);
    piece.bytes = clip(at, work_.piece, work_.bytes);
    return piece;
  }

  [[nodiscard]] constexpr Hop keep(const Piece& piece) const {
    const Peers others{rank_map_.ring + start(station_), size(station_), index_};
    const int previous = rank_at(behind(1), index_);
    const int next = rank_at(behind(stations_ - 1), index_);
    const bool at_home = piece.home == station_;

    Hop hop{.completes = at_home, .bytes = piece.bytes};
    if (piece.reducing) {
      hop.from = others;
      if (behind(1) != piece.home) hop.from.also = previous;
    } else if (!is_mine(piece)) {
      hop.from.also = at_home ? rank_at(station_, piece.owner) : previous;
    }
    if (piece.spreading) {
      hop.to = others;
      if (behind(stations_ - 1) != piece.home) hop.to.also = next;
    } else if (!is_mine(piece)) {
      hop.to.also = at_home ? rank_at(station_, piece.owner) : next;
    }
    if (piece.reducing || is_mine(piece)) hop.own = work_.in + piece.in;
    if (piece.spreading || is_mine(piece)) hop.out = work_.out + piece.out;
    return hop;
  }

  const RankMap& rank_map_;
  const Work& work_;
  int stations_;
  int rails_;
  int station_;
  int index_;  ///< of this rank, at its station
};

using RingSchedule = BasicRingSchedule<true>;
using HierarchicalSchedule = BasicRingSchedule<false>;

inline VariantCost ring_cost(Kind kind, RankCounts counts) {
  const double p = counts.ranks;
  VariantCost cost{.rank_bytes = p - 1, .memory_bytes = 3 * p, .steps = p, .startup_steps = 1};
  if (has_root(kind)) cost = {.rank_bytes = 1, .memory_bytes = 3, .steps = 1, .startup_steps = p - 1};
  if (kind == Kind::kAllReduce) {
    cost.slices = static_cast<std::uint32_t>(counts.ranks);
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
  return cost;
}

inline VariantCost hierarchical_cost(Kind kind, RankCounts counts) {
  const double rails = counts.min_local_ranks;
  const double hosts = counts.hosts;
  const double local_peers = counts.max_local_ranks - 1;
  if (is_split(kind)) {
    const double parts = ceil_div(counts.max_local_ranks, counts.min_local_ranks) * hosts;  // on one rail
    const double remote_parts = parts - parts / hosts;
    return {.link_bytes = local_peers > 0 ? parts : 0,
            .rank_bytes = parts * local_peers,
            .memory_bytes = parts * (2 * local_peers + 3),
            .steps = parts * rails,
            .network = {.bytes = remote_parts, .steps = remote_parts}};
  }
  VariantCost cost{.slices = static_cast<std::uint32_t>(counts.min_local_ranks),
                   .link_bytes = local_peers > 0 ? 2 / rails : 0,
                   .rank_bytes = (local_peers + rails - 1) / rails};
  if (has_root(kind)) {
    cost.network = {.bytes = 1 / rails, .startup_steps = hosts - 1};
    cost.memory_bytes = 2 * cost.rank_bytes + 3 / rails;
    cost.steps = rails;
  } else {
    cost.slices *= static_cast<std::uint32_t>(counts.hosts);
    cost.network = {.bytes = 2 * (hosts - 1) / hosts / rails, .steps = 2 * (hosts - 1)};
    cost.memory_bytes = 2 * cost.rank_bytes + 3 * cost.network.bytes + 1 / rails;
    cost.steps = 2 * hosts * rails - 1;
  }
  return cost;
}

}  // namespace tutti
