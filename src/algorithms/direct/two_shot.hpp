// Two-shot, for all-reduce, reduce and broadcast. A chunk has one piece for each of the P ranks. Every rank
// sends piece i to rank i (scatter), which reduces the copies in rank order and sends the result to the ranks
// that have an output (reduce). Those copy it out (gather).
//
// Steps:  with LL and Lamport, two for each chunk, both in one round: a wait for the inputs and one for the
//         results. With Simple, one: a round scatters chunk k, reduces chunk k - 1 and gathers chunk k - 2.
// Bytes:  2/P of the buffer on each link, 2(P-1)/P from each rank: the minimum for all-reduce.
// Reuse:  by rounds (device/channel.hpp); inputs and results have separate slots. In place, a piece is
//         overwritten only by its result, which cannot exist before the piece was sent.
#pragma once

#include <cstdint>

#include "algorithms/cost.hpp"
#include "device/lamport_protocol.hpp"
#include "device/ll_protocol.hpp"
#include "device/simple_protocol.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

/// scatter(), reduce() and gather() each work on the chunk that starts at offset `chunk`.
template <Context Ctx, class Protocol>
class TwoShot {
 public:
  TUTTI_DEVICE explicit TwoShot(Channel<Ctx>& channel)
      : protocol(channel),
        first(std::uint64_t{channel.ctx.block()} * channel.comm.ranks() * channel.work.piece),
        stride(std::uint64_t{channel.ctx.blocks()} * channel.comm.ranks() * channel.work.piece),
        comm_(channel.comm),
        work_(channel.work) {}

  TUTTI_DEVICE void scatter(std::uint64_t chunk) {
    if (chunk < work_.bytes && work_.has_input(comm_.rank)) protocol.send(pieces(work_.in, chunk));
  }

  TUTTI_DEVICE void reduce(std::uint64_t chunk) {
    const std::uint64_t at = chunk + static_cast<std::uint32_t>(comm_.rank) * work_.piece;
    const std::uint32_t bytes = clip(at, work_.piece, work_.bytes);
    if (bytes == 0) return;
    protocol.reduce({.sources = input_ranks(work_, comm_),
                     .own = work_.has_input(comm_.rank) ? work_.in + at : nullptr,
                     .out = work_.has_output(comm_.rank) ? work_.out + at : nullptr,
                     .targets = targets_of(work_, comm_),
                     .bytes = bytes});
  }

  TUTTI_DEVICE void gather(std::uint64_t chunk) {
    if (chunk < work_.bytes && work_.has_output(comm_.rank))
      protocol.receive(SlotKind::kResult, pieces(work_.out, chunk));
  }

  Protocol protocol;
  const std::uint64_t first;   ///< the offset of this block's first chunk
  const std::uint64_t stride;  ///< the distance between this block's chunks

 private:
  template <class Byte>
  [[nodiscard]] TUTTI_DEVICE Parts<Byte> pieces(Byte* buffer, std::uint64_t chunk) const {
    const std::uint32_t piece = work_.piece;
    const std::uint32_t chunk_bytes = static_cast<std::uint32_t>(comm_.ranks()) * piece;
    const std::uint32_t bytes = clip(chunk, chunk_bytes, work_.bytes);
    if (bytes == chunk_bytes) return {{0, comm_.ranks()}, buffer + chunk, piece, piece};
    const std::uint32_t full_pieces = (bytes - 1) / piece;
    return {
        {0, static_cast<int>(full_pieces) + 1}, buffer + chunk, piece, piece, bytes - full_pieces * piece};
  }

  const DeviceComm& comm_;
  const Work& work_;
};

template <class Protocol, Context Ctx>
TUTTI_DEVICE void two_shot_in_one_round(Channel<Ctx>& channel) {
  // Never planned for such a collective. The check lets a kernel specialized for one omit the code below.
  if (has_part_per_rank(channel.work.kind)) return;
  TwoShot<Ctx, Protocol> two_shot(channel);
  TUTTI_NO_UNROLL
  for (std::uint64_t chunk = two_shot.first; chunk < channel.work.bytes; chunk += two_shot.stride) {
    two_shot.scatter(chunk);
    if (!two_shot.protocol.sync_round()) return;
    two_shot.reduce(chunk);
    two_shot.gather(chunk);
    if (!two_shot.protocol.finish()) return;
  }
}

template <Context Ctx>
TUTTI_DEVICE void two_shot_ll(Channel<Ctx>& channel) {
  two_shot_in_one_round<LlProtocol<Ctx>>(channel);
}

template <Context Ctx>
TUTTI_DEVICE void two_shot_lamport(Channel<Ctx>& channel) {
  two_shot_in_one_round<LamportProtocol<Ctx>>(channel);
}

template <Context Ctx>
TUTTI_DEVICE void two_shot_simple(Channel<Ctx>& channel) {
  TwoShot<Ctx, SimpleProtocol<Ctx>> two_shot(channel);
  const std::uint64_t end = channel.work.bytes;
  // The offsets of the three chunks in the pipeline. `end` or more stands for none.
  std::uint64_t scattering = two_shot.first;
  std::uint64_t reducing = end;
  std::uint64_t gathering = end;
  TUTTI_NO_UNROLL
  while (true) {
    // A CPU must read a slot before it writes it (device/simple_protocol.hpp). That also suits a GPU's cache.
    two_shot.gather(gathering);
    two_shot.reduce(reducing);
    two_shot.scatter(scattering);
    if (scattering >= end && reducing >= end) return;
    if (!two_shot.protocol.sync_round()) return;
    if (two_shot.protocol.must_restart()) continue;
    gathering = reducing;
    reducing = scattering;
    scattering += two_shot.stride;
  }
}

inline VariantCost two_shot_cost(RankCounts counts) {
  const double p = counts.ranks;
  const double sent = 2 * (p - 1) / p;
  return {.pieces_per_chunk = static_cast<std::uint32_t>(counts.ranks),
          .link_bytes = 2 / p,
          .rank_bytes = sent,
          .memory_bytes = 2 * sent + 2,
          .steps = 2,
          .startup_steps = 1};
}

/// The root scatters or gathers a piece for each rank in turn, so the start-up grows with the ranks.
inline VariantCost two_shot_ll_cost(Kind kind, RankCounts counts) {
  VariantCost cost = two_shot_cost(counts);
  if (has_root(kind)) cost.startup_steps += counts.ranks / 4.0;
  return cost;
}

/// As in one_shot_lamport_cost(), the start-up grows with the ranks.
inline VariantCost two_shot_lamport_cost(Kind /*kind*/, RankCounts counts) {
  VariantCost cost = two_shot_cost(counts);
  cost.startup_steps += counts.ranks / 4.0;
  return cost;
}

inline VariantCost two_shot_simple_cost(Kind /*kind*/, RankCounts counts) {
  VariantCost cost = two_shot_cost(counts);
  cost.steps = 1;
  cost.is_pipelined = true;
  return cost;
}

}  // namespace tutti
