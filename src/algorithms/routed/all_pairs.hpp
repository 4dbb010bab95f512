// All-pairs: one-shot and two-shot over FIFOs, for communicators that span hosts. Implements gather, scatter
// and all-to-all, where each part has its own source or destination. Its reductions add in rank order and
// round once, so results are bit-identical to those of the direct variants on one host.
//
// Steps:  for each chunk a rank sends to every peer, reduces or copies its own piece, and
//         receives from every peer.
// Bytes:  as in algorithms/direct/one_shot.hpp; for all-reduce and reduce, as in two-shot.
// Reuse:  by credits (device/fifo.hpp). In place, a whole chunk is sent before any of it is overwritten.
#pragma once

#include <cstdint>

#include "algorithms/cost.hpp"
#include "device/hop.hpp"
#include "layout/device_comm.hpp"
#include "support/math.hpp"

namespace tutti {

/// Whether each rank reduces one piece of each chunk, as in two-shot.
constexpr bool uses_two_shot(Kind kind) { return reduces(kind) && !input_has_part_per_rank(kind); }

class AllPairsSchedule {
 public:
  constexpr AllPairsSchedule(const DeviceComm& comm, const Work& work) : comm_(comm), work_(work) {}

  [[nodiscard]] constexpr std::uint64_t chunk_bytes() const {
    return std::uint64_t{work_.piece} * (uses_two_shot(work_.kind) ? comm_.ranks() : 1);
  }
  [[nodiscard]] constexpr int hops() const { return 2 * comm_.ranks() - 1; }

  [[nodiscard]] constexpr Hop hop(std::uint64_t chunk, int index) const {
    const int last = comm_.ranks() - 1;
    const int peer = comm_.rank_after(index < last ? index + 1 : 2 * last + 1 - index);
    const bool sends = index <= last;
    const bool receives = index >= last;
    const int from = sends ? comm_.rank : peer;
    const int to = receives ? comm_.rank : peer;
    const std::uint64_t at =
        chunk + (uses_two_shot(work_.kind) ? static_cast<std::uint64_t>(peer) * work_.piece : 0);

    if (!work_.has_input(from) || !(work_.has_output(to) || (sends && uses_two_shot(work_.kind)))) return {};
    if (!sends && work_.kind == Kind::kReduceScatter) return {};
    Hop hop{.bytes = clip(at, work_.piece, work_.bytes)};
    if (hop.bytes == 0) return {};
    if (sends) hop.own = work_.in + at + (input_has_part_per_rank(work_.kind) ? to * work_.bytes : 0);
    if (receives && work_.has_output(to))
      hop.out = work_.out + at + (output_has_part_per_rank(work_.kind) ? from * work_.bytes : 0);
    if (!sends) hop.from.also = peer;
    if (!receives) hop.to.also = peer;
    if (index == last && reduces(work_.kind)) add_reduction(hop);
    return hop;
  }

 private:
  constexpr void add_reduction(Hop& hop) const {
    hop.from = {.listed = comm_.ranks(), .skipped_index = comm_.rank};
    hop.own_index = comm_.rank;
    hop.completes = true;
    if (work_.kind == Kind::kAllReduce) hop.to = hop.from;
    if (!work_.has_output(comm_.rank)) hop.to.also = work_.root;
  }

  const DeviceComm& comm_;
  const Work& work_;
};

inline VariantCost all_pairs_cost(Kind kind, RankCounts counts) {
  const double p = counts.ranks;
  const bool two_shot = uses_two_shot(kind);
  const double to_each = two_shot ? 2 / p : 1;
  const double remote_peers = p - counts.min_local_ranks;
  return {
      .pieces_per_chunk = two_shot ? static_cast<std::uint32_t>(counts.ranks) : 1,
      .link_bytes = counts.max_local_ranks > 1 ? to_each : 0,
      .rank_bytes = to_each * (counts.max_local_ranks - 1),
      .memory_bytes = 4 * to_each * p,
      .steps = 2 * p - 1,
      .network = {.bytes = to_each * remote_peers, .steps = two_shot ? 2.0 : 1.0, .fan_out = remote_peers}};
}

}  // namespace tutti
