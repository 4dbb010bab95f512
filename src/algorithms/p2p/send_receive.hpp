// Sends and receives, any number in any pattern.
//
// Steps:  a block polls all its transfers, moves one piece of each that is ready, and signals for all of them
//         after one fence. A block never waits for one particular transfer, so the order in which the caller
//         listed the transfers cannot cause a deadlock.
// Bytes:  each message crosses its link once.
// Reuse:  by credits (device/fifo.hpp). Every piece gets its sequence number in the FIFO before anything
//         moves, which keeps the messages between two ranks in order.
//
// A group that also has collectives takes one launch for each stage (plan/stages.hpp). The launch advances
// every transfer that may move in the stage, and must complete those that are due (whose last stage it is).
// Before a collective, the launch also keeps advancing each remaining transfer until the peer has arrived at
// the collective, since the peer may need the message first. Before a wait for signals, the launch keeps
// advancing them until the signals have arrived.
#pragma once

#include <array>
#include <cstdint>

#include "device/arrival.hpp"
#include "device/copy.hpp"
#include "device/fifo.hpp"
#include "device/poison.hpp"
#include "device/stripe.hpp"
#include "device/tracing.hpp"
#include "device/waiter.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

using ProgressTable = std::array<Progress, Transfers::kCapacity>;

/// Each transfer is owned by one thread, which updates its Progress in `table`. The block shares `table`.
template <Context Ctx>
class TransferRunner {
 public:
  TUTTI_DEVICE TransferRunner(Ctx& ctx, const DeviceComm& comm, const Transfer* transfers, int count,
                              Progress* table, TransferStage stage)
      : ctx_(ctx),
        comm_(comm),
        transfers_(transfers),
        count_(count),
        table_(table),
        stage_(stage),
        waiter_(ctx, comm, ctx.load_word(comm.faulted)) {}

  TUTTI_DEVICE void run() {
    if (stage_.precedes_collective && ctx_.block() == 0 && ctx_.thread() == 0) query_arrivals();
    bool succeeded = move_while_awaited(stage_.resumes ? has_awaited() : assign_piece_numbers());
    if (stage_.pauses && succeeded) {
      count_done_with_stage();
      succeeded = move_while_awaited(has_awaited());
    }
    end_launch(ctx_, comm_, succeeded,
               [&]() TUTTI_INLINE { poison_receives(ctx_, transfers_, count_, stage_.number); });
  }

 private:
  using Role = Transfer::Role;
  using Slot = FifoSlot<Ctx, Traffic::kMessages>;

  /// Calls `body(transfer, progress)` for the transfers that this thread owns.
  template <class Body>
  TUTTI_DEVICE void for_each_owned(Body body) {
    TUTTI_NO_UNROLL
    for (int i = static_cast<int>(ctx_.thread()); i < count_; i += static_cast<int>(ctx_.threads())) {
      body(transfers_[i], table_[i]);
    }
  }

  [[nodiscard]] TUTTI_DEVICE Stripe stripe(const Transfer& transfer) const { return {ctx_, comm_, transfer}; }

  [[nodiscard]] TUTTI_DEVICE std::uint64_t& counter(const Transfer& transfer) const {
    FifoState& counts = comm_.fifo_state(ctx_.block(), Traffic::kMessages, transfer.peer);
    return transfer.role == Role::kSend ? counts.sent : counts.received;
  }

  [[nodiscard]] TUTTI_DEVICE Slot fifo_slot(const Transfer& transfer, const Progress& progress) const {
    return Slot(ctx_, comm_, transfer.peer, progress.base + progress.moved);
  }

  [[nodiscard]] TUTTI_DEVICE bool is_active(const Transfer& transfer, const Progress& progress) const {
    return progress.moved < progress.pieces && transfer.stages.first <= stage_.number;
  }

  /// Whether the block must wait for this transfer.
  [[nodiscard]] TUTTI_DEVICE bool is_awaited(const Transfer& transfer, const Progress& progress) const {
    if (!is_active(transfer, progress)) return false;
    if (transfer.stages.last == stage_.number || transfer.role == Role::kCopy) return true;
    if (!done_with_stage_) return false;
    // Another block still has transfers due, and its peer may need a piece from this block first.
    if (ctx_.load_word(&comm_.block_counts->done_with_stage) != 0) return true;
    if (stage_.precedes_collective) return !has_arrived(ctx_, comm_, transfer.peer, comm_.channels[0]);
    return stage_.signals != 0 &&
           ctx_.load_word(&comm_.message_fifo(stage_.signaller).local_control().signals) <
               comm_.signals[stage_.signaller].received + stage_.signals;
  }

  /// Whether is_awaited() holds for any transfer. Ends at a barrier.
  [[nodiscard]] TUTTI_DEVICE bool has_awaited() {
    bool some = false;
    for_each_owned([&](const Transfer& transfer, const Progress& progress) {
      some = some || is_awaited(transfer, progress);
    });
    return ctx_.any(some);
  }

  /// Reserves FIFO sequence numbers for the pieces of every transfer (Progress::base). Returns has_awaited().
  [[nodiscard]] TUTTI_DEVICE bool assign_piece_numbers() {
    for_each_owned([&](const Transfer& transfer, Progress& progress) {
      progress = {.base = counter(transfer), .pieces = stripe(transfer).pieces()};
    });
    const bool awaits = has_awaited();
    for_each_owned([&](const Transfer& transfer, const Progress& progress) {
      if (!transfer.first_in_fifo) return;
      std::uint64_t end = progress.base + progress.pieces;
      TUTTI_NO_UNROLL
      for (auto i = transfer.next; i != Transfer::kNone; i = transfers_[i].next) {
        table_[i].base = end;
        end += table_[i].pieces;
      }
      counter(transfer) = end;
    });
    ctx_.barrier();
    return awaits;
  }

  TUTTI_DEVICE void query_arrivals() {
    TUTTI_NO_UNROLL
    for (int i = 0; i < count_ && comm_.rank_map.hosts > 1; ++i) {
      if (transfers_[i].first_in_fifo && transfers_[i].stages.first <= stage_.number)
        ask_for_arrival(ctx_, comm_, waiter_, transfers_[i].peer, comm_.channels[0].calls + 1);
    }
  }

  /// Counts this block as having completed its due transfers. The last block resets the count and, before a
  /// collective, announces the rank's arrival.
  TUTTI_DEVICE void count_done_with_stage() {
    done_with_stage_ = true;
    if (!ctx_.any(ctx_.thread() == 0 &&
                  ctx_.increment(&comm_.block_counts->done_with_stage) == ctx_.blocks() - 1))
      return;
    if (ctx_.thread() == 0) ctx_.store_word(&comm_.block_counts->done_with_stage, 0);
    if (stage_.precedes_collective) announce_arrival(ctx_, comm_, comm_.channels[0].calls + 1);
  }

  /// Returns false on failure.
  [[nodiscard]] TUTTI_DEVICE bool move_while_awaited(bool awaits) {
    TUTTI_NO_UNROLL
    while (awaits) {
      tracing::start_waiting(ctx_, comm_);
      const bool healthy = await_any();
      tracing::stop_waiting(ctx_, comm_);
      if (!healthy) return false;
      move_ready();
      post_ready();
      awaits = has_awaited();  // also a barrier: is_ready() reads the Progress of another thread's send
    }
    return true;
  }

  /// Whether the next piece can move. Stores the piece's FIFO slot in `progress.slot`.
  [[nodiscard]] TUTTI_DEVICE bool is_ready(const Transfer& transfer, Progress& progress) {
    if (transfer.role == Role::kCopy) return true;
    const Slot next = fifo_slot(transfer, progress);
    const bool sending = transfer.role == Role::kSend;
    progress.slot = sending ? next.outbox() : next.inbox();
    std::uint64_t sent = 0;
    if (!next.can_move(sending, sent)) return false;
    if (sending) return true;
    ctx_.acquire();  // pairs with the release in the peer's post_ready()
    if (sent != transfer.bytes) waiter_.report(Fault::kSizeMismatch, transfer.peer, transfer.bytes, sent);
    return transfer.after_send == Transfer::kNone || table_[transfer.after_send].moved > progress.moved;
  }

  /// Polls until a transfer can move or none is awaited, and sets Progress::ready. Returns false on failure.
  [[nodiscard]] TUTTI_DEVICE bool await_any() {
    std::uint64_t since = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1;; ++polls) {
      bool some_ready = false;
      int awaited = kNoRank;
      for_each_owned([&](const Transfer& transfer, Progress& progress) {
        progress.ready = is_active(transfer, progress) && is_ready(transfer, progress);
        some_ready = some_ready || progress.ready;
        if (is_awaited(transfer, progress)) awaited = transfer.peer;
      });
      if (!some_ready && awaited != kNoRank) waiter_.idle(awaited, polls, since);
      if (ctx_.any(some_ready || waiter_.failed()) || (done_with_stage_ && !ctx_.any(awaited != kNoRank)))
        return waiter_.report_and_sync();
    }
  }

  TUTTI_DEVICE void move_ready() {
    ThreadGroup group = whole_block(ctx_);
    TUTTI_NO_UNROLL
    for (int i = 0; i < count_; ++i) {
      const Progress& progress = table_[i];
      const Transfer& transfer = transfers_[i];
      if (!progress.ready || transfer.bytes == 0) continue;
      const std::uint64_t at = stripe(transfer).offset(progress.moved);
      const std::uint32_t bytes = stripe(transfer).bytes(progress.moved);
      if (transfer.role == Role::kSend) {
        copy<CacheHint::kCached, CacheHint::kStreaming>(ctx_, group, progress.slot,
                                                        {transfer.in + at, bytes});
      } else {
        const std::byte* from = transfer.role == Role::kCopy ? transfer.in + at : progress.slot;
        copy<CacheHint::kStreaming, CacheHint::kCached>(ctx_, group, transfer.out + at, {from, bytes});
      }
      group = after_busy_warps<Ctx>(group, bytes);
    }
  }

  /// A credit needs no fences: the data loaded from its slot has already been stored to the output, and the
  /// sender stores nothing to the slot before seeing the credit.
  TUTTI_DEVICE void post_ready() {
    ctx_.drain_and_barrier();
    for_each_owned([&](const Transfer& transfer, Progress& progress) {
      if (progress.ready && transfer.role == Role::kSend) {
        const Slot sent = fifo_slot(transfer, progress);
        ctx_.release();  // pairs with the acquire in the peer's is_ready()
        sent.post({transfer.bytes}, stripe(transfer).bytes(progress.moved));
      }
      if (progress.ready && transfer.role == Role::kReceive) fifo_slot(transfer, progress).credit();
      if (progress.ready) ++progress.moved;
    });
    ctx_.progress_proxy();
  }

  Ctx& ctx_;
  const DeviceComm& comm_;
  const Transfer* transfers_;
  int count_;
  Progress* table_;
  TransferStage stage_;
  Waiter<Ctx> waiter_;
  bool done_with_stage_ = false;
};

}  // namespace tutti
