// At most one send and one receive in each block: a single message, an exchange, a step of a ring or
// pipeline, or small messages to and from several peers, which use separate blocks. A block
// may have a copy within the rank instead.
//
// Steps, Bytes and Reuse are as in send_receive.hpp, and peers see no difference. Two transfers need no
// ProgressTable: every thread tracks both in registers.
#pragma once

#include <cstdint>

#include "device/copy.hpp"
#include "device/fifo.hpp"
#include "device/stripe.hpp"
#include "device/tracing.hpp"
#include "device/waiter.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
class TransferPairRunner {
 public:
  TUTTI_DEVICE TransferPairRunner(Ctx& ctx, const DeviceComm& comm, const Transfer& send,
                                  const Transfer& receive)
      : ctx_(ctx),
        comm_(comm),
        send_(ctx, comm, send, &FifoState::sent),
        receive_(ctx, comm, receive, &FifoState::received),
        waiter_(ctx, comm, ctx.load_word(comm.faulted)) {}

  /// Returns false on failure.
  [[nodiscard]] TUTTI_DEVICE bool run() {
    if (send_.transfer.role == Transfer::Role::kCopy) return copy_within_rank();
    TUTTI_NO_UNROLL
    while (send_.is_active() || receive_.is_active()) {
      tracing::start_waiting(ctx_, comm_);
      const Ready found = ctx_.thread() == 0 ? await_either() : Ready{};
      tracing::stop_waiting(ctx_, comm_);
      if (!waiter_.report_and_sync()) return false;
      const Ready ready{ctx_.any(found.send), ctx_.any(found.receive)};
      move(ready);
      ctx_.drain_and_barrier();
      if (ctx_.thread() == 0) post(ready);
      send_.moved += ready.send ? 1 : 0;
      receive_.moved += ready.receive ? 1 : 0;
    }
    return true;
  }

 private:
  using Slot = FifoSlot<Ctx, Traffic::kMessages>;

  struct Ready {
    bool send = false;
    bool receive = false;
  };

  struct Side {
    TUTTI_DEVICE Side(Ctx& ctx, const DeviceComm& comm, const Transfer& own, std::uint64_t FifoState::* count)
        : transfer(own),
          stripe(ctx, comm, own),
          end(comm.message_fifo(own.peer)),
          counter(comm.fifo_state(ctx.block(), Traffic::kMessages, own.peer).*count),
          base(counter) {}

    [[nodiscard]] TUTTI_DEVICE bool is_active() const { return moved < stripe.pieces(); }

    const Transfer& transfer;
    Stripe stripe;
    FifoEnd end;
    std::uint64_t& counter;
    std::uint64_t base;  ///< the FIFO sequence number of this block's first piece
    std::uint32_t moved = 0;
  };

  [[nodiscard]] TUTTI_DEVICE bool copy_within_rank() {
    if (!waiter_.report_and_sync()) return false;
    TUTTI_NO_UNROLL
    for (std::uint32_t piece = 0; piece < send_.stripe.pieces(); ++piece) {
      const std::uint64_t at = send_.stripe.offset(piece);
      copy<CacheHint::kStreaming, CacheHint::kCached>(ctx_, whole_block(ctx_), send_.transfer.out + at,
                                                      {send_.transfer.in + at, send_.stripe.bytes(piece)});
    }
    ctx_.barrier();
    return true;
  }

  [[nodiscard]] TUTTI_DEVICE Slot fifo_slot(const Side& side) const {
    return Slot(ctx_, comm_, side.end, side.transfer.peer, side.base + side.moved);
  }

  [[nodiscard]] TUTTI_DEVICE Ready await_either() {
    const Transfer& receive = receive_.transfer;
    const bool waits_for_send = receive.after_send != Transfer::kNone && send_.moved <= receive_.moved;
    const bool receiving = receive_.is_active() && !waits_for_send;
    Ready ready;
    std::uint64_t sent = 0;
    waiter_.wait([&] {
      ready = {send_.is_active() && fifo_slot(send_).has_room(),
               receiving && fifo_slot(receive_).can_move(false, sent)};
      const int awaited = receiving ? receive.peer : send_.transfer.peer;
      return ready.send || ready.receive ? kNoRank : awaited;
    });
    if (!ready.receive) return ready;
    ctx_.acquire();  // pairs with the release before the peer's ready flag
    if (sent != receive.bytes) waiter_.report(Fault::kSizeMismatch, receive.peer, receive.bytes, sent);
    return ready;
  }

  TUTTI_DEVICE void move(Ready ready) {
    ThreadGroup group = whole_block(ctx_);
    if (ready.send) {
      const Source from{send_.transfer.in + send_.stripe.offset(send_.moved),
                        send_.stripe.bytes(send_.moved)};
      copy<CacheHint::kCached, CacheHint::kStreaming>(ctx_, group, fifo_slot(send_).outbox(), from);
      group = after_busy_warps<Ctx>(group, from.bytes);
    }
    if (ready.receive) {
      std::byte* to = receive_.transfer.out + receive_.stripe.offset(receive_.moved);
      copy<CacheHint::kStreaming, CacheHint::kCached>(
          ctx_, group, to, {fifo_slot(receive_).inbox(), receive_.stripe.bytes(receive_.moved)});
    }
  }

  TUTTI_DEVICE void post(Ready ready) {
    if (ready.send) {
      ctx_.release();  // pairs with the acquire that follows the peer's poll
      fifo_slot(send_).post({send_.transfer.bytes}, send_.stripe.bytes(send_.moved));
      send_.counter = send_.base + send_.moved + 1;
    }
    if (ready.receive) {
      fifo_slot(receive_).credit();
      receive_.counter = receive_.base + receive_.moved + 1;
    }
    ctx_.progress_proxy();
  }

  Ctx& ctx_;
  const DeviceComm& comm_;
  Side send_;
  Side receive_;
  Waiter<Ctx> waiter_;
};

}  // namespace tutti
