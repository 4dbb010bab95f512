// Runs a schedule of hops (device/hop.hpp) over FIFOs (device/fifo.hpp).
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/arrival.hpp"
#include "device/fifo.hpp"
#include "device/fp32_partials.hpp"
#include "device/hop.hpp"
#include "device/simple_protocol.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
class Router {
 public:
  TUTTI_DEVICE explicit Router(Channel<Ctx>& channel)
      : channel_(channel), ctx_(channel.ctx), comm_(channel.comm), work_(channel.work) {}

  /// With `exposes_output`, peers on other hosts may write results straight into a CPU's output.
  template <HopSchedule S>
  TUTTI_DEVICE void run(const S& schedule, bool exposes_output) {
    if (!announce_call() || !compare_calls(kUp, kAcross)) return;
    if (exposes_output) expose_output(work_.bytes);
    const std::uint64_t stride = ctx_.blocks() * schedule.chunk_bytes();
    TUTTI_NO_UNROLL
    for (std::uint64_t chunk = ctx_.block() * schedule.chunk_bytes(); chunk < work_.bytes; chunk += stride) {
      TUTTI_NO_UNROLL
      for (int index = 0; index < schedule.hops(); ++index) {
        const Hop hop = schedule.hop(chunk, index);
        if (hop.bytes != 0 && !run_hop(hop)) return;
      }
    }
    if (exposes_output) expose_output(0);
    static_cast<void>(compare_calls(kDown, kDown));
  }

 private:
  using Slot = FifoSlot<Ctx, Traffic::kCollectives>;

  // The steps of compare_calls().
  static constexpr int kUp = 0;
  static constexpr int kAcross = 1;
  static constexpr int kDown = 2;

  /// Ranks in mismatched calls might never send each other a piece, so on one host they first exchange round
  /// headers. Across hosts that would connect all pairs, so the call is recorded in the CallHistory instead.
  [[nodiscard]] TUTTI_DEVICE bool announce_call() {
    if (comm_.rank_map.hosts == 1) return SimpleProtocol<Ctx>(channel_).sync_round();
    if (ctx_.block() != 0) return true;
    announce_arrival(ctx_, comm_, channel_.call());
    if (ctx_.thread() != 0) return true;
    CallRecord& entry = comm_.status->call_history[channel_.call() % comm_.status->call_history.size()];
    ctx_.store_word(&entry.call, 0);
    ctx_.release();  // both releases pair with the host's acquire loads of `call`
    ctx_.store_word(&entry.signature, work_.signature);
    ctx_.release();
    ctx_.store_word(&entry.call, channel_.call());
    return true;
  }

  /// Most collectives complete only with data from all ranks, and every piece header is checked on the way. A
  /// rooted or empty collective has no such check. So empty pieces go up the trees and between their roots
  /// before the data, and down the trees afterwards. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool compare_calls(int first_step, int last_step) {
    const RankMap& rank_map = comm_.rank_map;
    if (rank_map.hosts == 1 || ctx_.block() != 0 || (!has_root(work_.kind) && work_.bytes != 0)) return true;
    const int host = rank_map.host_of[comm_.rank];
    const bool is_tree_root = host < 2 && rank_map.ring_index[comm_.rank] == rank_map.host_start[host];
    const Peers parent = Peers::only(rank_map.tree[0]);
    const Peers children{rank_map.tree, rank_map.degree, 0};
    TUTTI_NO_UNROLL
    for (int step = first_step; step <= last_step; ++step) {
      Hop hop;
      if (step == kUp) hop = {.from = children, .to = parent};
      if (step == (is_tree_root ? kAcross : kDown)) hop.from = parent;
      if (step == kDown) hop.to = children;
      if (!wait_peers(hop)) return false;
      post_peers(hop);
    }
    return true;
  }

  TUTTI_DEVICE void expose_output([[maybe_unused]] std::uint64_t bytes) {
    if constexpr (Ctx::kSingleThread) {
      if (ctx_.proxy_hooks() != nullptr) ctx_.proxy_hooks()->expose_output({work_.out, bytes});
    }
  }

  static constexpr int own_index(const Hop& hop) {
    return hop.own != nullptr ? min_of(hop.own_index, hop.from.count()) : INT32_MAX;
  }
  static constexpr int sources(const Hop& hop) { return hop.from.count() + (hop.own != nullptr ? 1 : 0); }
  [[nodiscard]] TUTTI_DEVICE std::uint64_t own_weight(const Hop& hop) const {
    return hop.own_is_partial ? partial_weight() : channel_.weights(0).own;
  }
  [[nodiscard]] TUTTI_DEVICE std::uint64_t partial_weight() const {
    return work_.fp32_partials ? kPartial : work_.unit_weight;
  }
  [[nodiscard]] TUTTI_DEVICE bool makes_fp32_partial(const Hop& hop) const {
    return work_.fp32_partials && sources(hop) > 1 && !hop.completes;
  }

  // This block's tables for the current hop: inputs() and weights() by source, outputs() by target.
  [[nodiscard]] TUTTI_DEVICE std::size_t row() const { return std::size_t{ctx_.block()} * comm_.ranks(); }
  [[nodiscard]] TUTTI_DEVICE std::byte** inputs() const { return comm_.peer_buffers + 2 * row(); }
  [[nodiscard]] TUTTI_DEVICE std::byte** outputs() const { return inputs() + comm_.ranks(); }
  [[nodiscard]] TUTTI_DEVICE RoundHeader* weights() const { return comm_.weights + row(); }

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
      const int source = i >= own_index(hop) ? i + 1 : i;
      body(peer, inbound, inbound ? source : i - senders, inbound ? counts.received : counts.sent);
    }
  }

  /// False on failure.
  [[nodiscard]] TUTTI_DEVICE bool run_hop(const Hop& hop) {
    if (!wait_peers(hop)) return false;
    if constexpr (Ctx::kSingleThread) {
      if (!makes_fp32_partial(hop)) return run_hop_on_cpu(hop);
    }
    reduce(hop, hop.out, hop.to.count());
    post_peers(hop);
    return true;
  }

  /// Waits for incoming pieces and free outgoing slots, and fills the tables. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool wait_peers(const Hop& hop) {
    Waiter<Ctx>& waiter = channel_.waiter;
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
      if (!waiter.failed() && (piece_header.tag != work_.signature || piece_header.call != channel_.call())) {
        waiter.report(Fault::kCallMismatch, peer, work_.signature, piece_header.tag);
      }
      inputs()[table_index] = fifo_slot.inbox();
      weights()[table_index].weight = LlLine::of(piece_header.weight, 0);
    });
    tracing::stop_waiting(ctx_, comm_);
    if (work_.arithmetic.op == Operator::kWeightedSum || work_.fp32_partials)
      ctx_.drain_and_barrier();  // weights are loaded with load_line(), which bypasses the cache
    return waiter.report_and_sync();
  }

  /// Reduces the hop's sources into `out`, and into the outboxes of the first `targets` targets.
  TUTTI_DEVICE void reduce(const Hop& hop, std::byte* out, int targets) {
    Arithmetic arithmetic = sources(hop) > 1 ? work_.arithmetic : Arithmetic{};
    if (!hop.completes) arithmetic.divisor = 1;
    ReduceCopyArgs args{
        .spec = {{0, sources(hop)}, hop.own, out, {0, targets}, hop.bytes},
        .arithmetic = arithmetic,
        .weights = {own_weight(hop), reinterpret_cast<const std::byte*>(weights()), sizeof(RoundHeader)},
        .own_index = own_index(hop),
        .inputs = inputs(),
        .outputs = outputs()};
    const std::uint32_t pitch =
        work_.fp32_partials ? widened_bytes(work_.piece, work_.element_bytes) : work_.piece;
    std::byte* const bounce_buffer = comm_.bounce_buffer + std::size_t{ctx_.block()} * pitch;
    if (!work_.fp32_partials || sources(hop) == 1) return reduce_copy(ctx_, comm_, args, bounce_buffer);

    // An fp32 partial result that stays on this rank does not fit the output, so it uses the bounce buffer.
    if (hop.own_is_partial) args.spec.own = bounce_buffer;
    if (!hop.completes && out != nullptr) args.spec.out = bounce_buffer;
    reduce_partials(ctx_, args, !hop.completes);
  }

  /// A CPU computes the result once and then copies it to each destination. User-buffer I/O avoids a copy
  /// where the transport can send from the user buffer, or has already received into the output.
  [[nodiscard]] bool run_hop_on_cpu(const Hop& hop) {
    constexpr std::uint32_t kMinUserBufferIoBytes = 8 * kKiB;
    auto* const proxy_hooks = ctx_.proxy_hooks();
    const std::byte* result = hop.own != nullptr ? hop.own : inputs()[0];
    if (sources(hop) > 1) {
      std::byte* const to = hop.out != nullptr ? hop.out : outputs()[0];
      reduce(hop, to, 0);
      result = to;
    } else if (proxy_hooks != nullptr && hop.own == nullptr && proxy_hooks->arrived_in_output(result)) {
      result = hop.out;
    }
    const auto copy_to = [&](std::byte* to) {
      if (to != nullptr && to != result)
        copy<CacheHint::kCached, CacheHint::kStreaming>(ctx_, whole_block(ctx_), to, {result, hop.bytes});
    };
    const bool may_send_direct = proxy_hooks != nullptr && hop.bytes >= kMinUserBufferIoBytes &&
                                 (result == hop.own || result == hop.out);
    int sending_to = kNoRank;
    for (int target = 0; target < hop.to.count(); ++target) {
      if (may_send_direct &&
          proxy_hooks->send_user_buffer(outputs()[target], result, hop.completes && sources(hop) > 1)) {
        sending_to = hop.to[target];
      } else {
        copy_to(outputs()[target]);
      }
    }
    copy_to(hop.out);
    post_peers(hop);
    if (sending_to != kNoRank)
      channel_.waiter.wait([&] { return proxy_hooks->is_sending_user_buffer() ? sending_to : kNoRank; });
    return channel_.waiter.report_and_sync();
  }

  TUTTI_DEVICE void post_peers(const Hop& hop) {
    const PieceHeader piece_header{work_.signature, channel_.call(),
                                   sources(hop) > 1 ? partial_weight() : own_weight(hop)};
    const std::uint32_t bytes =
        makes_fp32_partial(hop) ? widened_bytes(hop.bytes, work_.element_bytes) : hop.bytes;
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

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  const Work& work_;
};

}  // namespace tutti
