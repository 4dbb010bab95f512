// The FIFOs (device/fifo.hpp) of a routed call: waits for a hop's pieces and slots, checks that the peers are
// in the same call, and posts what the hop has made.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/arrival.hpp"
#include "device/fifo.hpp"
#include "device/hop.hpp"
#include "device/simple_protocol.hpp"
#include "support/portable.hpp"

namespace tutti {

/// With `kFused`, piece headers also carry Work::fusion_hash, until this rank receives a piece with another
/// hash; from then on they carry 0, as all do without `kFused`. In every call a chain of pieces leads from
/// each rank to every other. So at its end either all ranks still have their hash, or none has.
template <Context Ctx, bool kFused = false>
class HopFifos {
 public:
  TUTTI_DEVICE explicit HopFifos(Channel<Ctx>& channel)
      : channel_(channel),
        ctx_(channel.ctx),
        comm_(channel.comm),
        work_(channel.work),
        hash_(work_.fusion_hash) {}

  /// Precedes the call's hops. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool begin_call() {
    return announce_call() && compare_calls(kUpTrees, kBetweenRoots);
  }
  TUTTI_DEVICE void end_call() { static_cast<void>(compare_calls(kDownTrees, kDownTrees)); }
  /// After end_call(): whether all ranks began with the same hash, other than 0.
  [[nodiscard]] TUTTI_DEVICE bool all_have_hash() const { return hash_ != 0; }

  /// Waits for incoming pieces and free outgoing slots, and fills inputs(), outputs() and weights(). False on
  /// failure.
  [[nodiscard]] TUTTI_DEVICE bool wait_peers(const Hop& hop) {
    Waiter<Ctx>& waiter = channel_.waiter;
    bool hash_differs = false;
    tracing::start_waiting(ctx_, comm_);
    for_each_fifo(hop, [&](int peer, bool inbound, int table_index, std::uint64_t pieces) {
      const Slot fifo_slot(ctx_, comm_, peer, pieces);
      PieceHeader piece_header;
      waiter.wait([&] {
        const bool ready = inbound ? fifo_slot.has_piece(piece_header) : fifo_slot.has_room();
        return ready ? kNoRank : peer;
      });
      ctx_.acquire();  // pairs with the release in the peer's post_peers(), or in our proxy
      if (!inbound) {
        outputs()[table_index] = fifo_slot.outbox();
        return;
      }
      const std::uint64_t difference = piece_header.call ^ call_and_hash();
      hash_differs = hash_differs || difference != 0;
      if (!waiter.failed() &&
          (piece_header.tag != work_.signature || difference << Fusion::kRoutedHashBits != 0)) {
        waiter.report(Fault::kCallMismatch, peer, work_.signature, piece_header.tag);
      }
      inputs()[table_index] = fifo_slot.inbox();
      weights()[table_index].weight_or_hash = LlLine::of(piece_header.weight, 0);
    });
    tracing::stop_waiting(ctx_, comm_);
    if (kFused && ctx_.any(hash_differs)) hash_ = 0;
    if (kFused || work_.arithmetic.op == Operator::kWeightedSum || work_.fp32_partials)
      ctx_.drain_and_barrier();  // weights are loaded with load_line(), which bypasses the cache
    return waiter.report_and_sync();
  }

  /// Sends the hop's outgoing pieces, of `bytes` bytes each, and returns the credits of its incoming ones.
  TUTTI_DEVICE void post_peers(const Hop& hop, std::uint64_t weight, std::uint32_t bytes) {
    const PieceHeader piece_header{work_.signature, call_and_hash(), weight};
    ctx_.drain_and_barrier();
    for_each_fifo(hop, [&](int peer, bool inbound, int /*table_index*/, std::uint64_t& pieces) {
      const Slot fifo_slot(ctx_, comm_, peer, pieces++);
      ctx_.release();  // pairs with the acquire in the peer's wait_peers(), or in our proxy
      if (inbound) {
        fifo_slot.credit();
      } else {
        fifo_slot.post(piece_header, bytes);
      }
    });
    if (hop.to.count() != 0) ctx_.progress_proxy();
    ctx_.barrier();  // in the next hop another thread may handle the same FIFO
  }

  // This block's tables for the current hop: inputs() and weights() by source, outputs() by target.
  [[nodiscard]] TUTTI_DEVICE std::byte** inputs() const { return comm_.peer_buffers + 2 * table_offset(); }
  [[nodiscard]] TUTTI_DEVICE std::byte** outputs() const { return inputs() + comm_.ranks(); }
  [[nodiscard]] TUTTI_DEVICE RoundHeader* weights() const { return comm_.source_weights + table_offset(); }

 private:
  using Slot = FifoSlot<Ctx, Traffic::kCollectives>;

  // The directions of compare_calls(), in order.
  static constexpr int kUpTrees = 0;
  static constexpr int kBetweenRoots = 1;
  static constexpr int kDownTrees = 2;

  [[nodiscard]] TUTTI_DEVICE std::size_t table_offset() const {
    return std::size_t{ctx_.block()} * comm_.ranks();
  }

  /// PieceHeader::call. Only the bits below the hash are compared as the call's number.
  [[nodiscard]] TUTTI_DEVICE std::uint64_t call_and_hash() const {
    return channel_.call() ^ (kFused ? hash_ << (64 - Fusion::kRoutedHashBits) : 0);
  }

  /// Ranks in mismatched calls might never send each other a piece, so on one host they first exchange round
  /// headers. Across hosts that would connect all pairs, so the call is recorded in the CallHistory instead.
  [[nodiscard]] TUTTI_DEVICE bool announce_call() {
    if (comm_.rank_map.hosts == 1) return SimpleProtocol<Ctx>(channel_).sync_round();
    if (ctx_.block() != 0) return true;
    announce_arrival(ctx_, comm_, channel_.call());
    if (ctx_.thread() != 0) return true;
    CallRecordLines& entry = comm_.status->call_history[channel_.call() % comm_.status->call_history.size()];
    const CallRecordLines lines = CallRecordLines::of({channel_.call(), work_.signature});
    ctx_.store_line(reinterpret_cast<std::byte*>(&entry.call), lines.call);
    ctx_.store_line(reinterpret_cast<std::byte*>(&entry.signature), lines.signature);
    return true;
  }

  /// Most collectives complete only with data from all ranks, and every piece header is checked on the way. A
  /// rooted or empty collective has no such check. So empty pieces go up the trees and between their roots
  /// before the data, and down the trees afterwards. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool compare_calls(int first_direction, int last_direction) {
    const RankMap& rank_map = comm_.rank_map;
    if (rank_map.hosts == 1 || ctx_.block() != 0 || (!has_root(work_.kind) && work_.bytes != 0)) return true;
    const int host = rank_map.host_of[comm_.rank];
    const bool is_tree_root = host < 2 && rank_map.ring_index[comm_.rank] == rank_map.host_start[host];
    const Peers parent = Peers::only(rank_map.tree[0]);
    const Peers children{.list = rank_map.tree, .listed = rank_map.degree, .skipped_index = 0};
    TUTTI_NO_UNROLL
    for (int direction = first_direction; direction <= last_direction; ++direction) {
      Hop hop;
      if (direction == kUpTrees) hop = {.from = children, .to = parent};
      if (direction == (is_tree_root ? kBetweenRoots : kDownTrees)) hop.from = parent;
      if (direction == kDownTrees) hop.to = children;
      if (!wait_peers(hop)) return false;
      post_peers(hop, /*weight=*/0, /*bytes=*/0);
    }
    return true;
  }

  /// Divides the hop's FIFOs among the threads, which call `body(peer, inbound, table_index, pieces)`.
  template <class Body>
  TUTTI_DEVICE void for_each_fifo(const Hop& hop, Body body) {
    const int senders = hop.from.count();
    TUTTI_NO_UNROLL
    for (auto i = static_cast<int>(ctx_.thread()); i < senders + hop.to.count();
         i += static_cast<int>(ctx_.threads())) {
      const bool inbound = i < senders;
      const int peer = inbound ? hop.from[i] : hop.to[i - senders];
      // NOLINTNEXTLINE(misc-const-correctness): post_peers() counts the piece
      FifoState& counts = comm_.fifo_state(ctx_.block(), Traffic::kCollectives, peer);
      const int source = i >= hop.own_source() ? i + 1 : i;
      body(peer, inbound, inbound ? source : i - senders, inbound ? counts.received : counts.sent);
    }
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  const Work& work_;
  std::uint64_t hash_;  ///< Work::fusion_hash, or 0 once a piece has had another
};

}  // namespace tutti
