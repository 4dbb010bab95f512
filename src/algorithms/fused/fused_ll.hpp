// A Fusion (layout/work.hpp) on a GPU: a single LL one-shot, with one thread for each word where possible.
//
// The words of all calls but the first are numbered consecutively (Fusion::starts) and form the fused
// range, which is divided among the blocks. The blocks send their pieces speculatively, while block 0 runs
// the first call and learns whether all ranks have the same fusion hash. If not, the blocks erase what they
// sent and run the calls one by one, never ahead of block 0, so that no block times out on a call that its
// peers have not reached.
//
// Steps:  one round for the first call and, concurrently, one for each piece of the fused range.
// Bytes:  twice each part, on each link that is used.
// Reuse:  by rounds (device/channel.hpp). Three things are particular to a fusion:
//   - No call writes what another reads or writes (plan/fusion.hpp). In place, the same thread reads and
//     writes a word.
//   - A peer in another call never mistakes the fused range for its data, because the range's LL flags are
//     the round number plus 2^31. A rank reads the range only once the hashes match, and by then all earlier
//     speculative sends have been erased.
//   - A block whose first round is in the fused range needs no header for that round, because a peer
//     sends its hash only after its earlier launches have completed, and so has read the previous round.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "device/ll_lines.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
class FusedLl {
 public:
  /// `header_work` must be `channel.work`. send_header() stores each round's signature and fusion hash in it.
  TUTTI_DEVICE FusedLl(Channel<Ctx>& channel, Work& header_work, const Fusion& fusion)
      : channel_(channel),
        ctx_(channel.ctx),
        comm_(channel.comm),
        header_work_(header_work),
        fusion_(fusion) {}

  /// Returns false on failure.
  [[nodiscard]] TUTTI_DEVICE bool run() {
    // Block 0 is busy with the first call, so it gets the last piece.
    fused_offset_ = fusion_.starts[1] + (ctx_.blocks() - 1 - ctx_.block()) * fusion_.piece;
    calls_done_ = ctx_.block() * fusion_.calls[0].piece < fusion_.starts[1] ? 0 : 1;
    TUTTI_NO_UNROLL
    for (bool first = true; calls_done_ < fusion_.count; first = false) {
      if (run_round(first)) continue;
      publish_status(kFailed);
      return false;
    }
    // Reset for the next launch. Every thread has passed a barrier since it last read the word.
    if (ctx_.thread() == 0) ctx_.store_word(&comm_.fusion_state[ctx_.block()], 0);
    return true;
  }

  /// Resets the status of all blocks after a failed launch. One block calls it, after the others have ended.
  static TUTTI_DEVICE void reset_after_failure(Ctx& ctx, const DeviceComm& comm) {
    TUTTI_NO_UNROLL
    for (std::uint32_t block = ctx.thread(); block < ctx.blocks(); block += ctx.threads())
      ctx.store_word(&comm.fusion_state[block], 0);
  }

 private:
  using Call = Fusion::Call;

  /// The status that block 0 publishes in DeviceComm::fusion_state is one of these two values, or else the
  /// number of calls whose headers block 0 has received.
  static constexpr int kHashesMatch = Fusion::kCapacity + 1;
  static constexpr int kFailed = Fusion::kCapacity + 2;

  /// Added to the round number to give the flag of an LL line. Lines with kSingleCall go into the input
  /// slots, and all other lines into the result slots.
  using FlagOffset = std::uint32_t;
  static constexpr FlagOffset kSingleCall = 0;
  static constexpr FlagOffset kFusedRange = 1U << 31;
  static constexpr FlagOffset kErased = 0U - 2;  ///< the flag of the last round that used these slots

  /// A header that is never overwritten would look current again when the round number wraps. So the last two
  /// rounds of every kHeaderPeriod send headers even if none is needed. These include the rounds of
  /// Channel::scrub().
  static constexpr std::uint32_t kHeaderPeriod = 1U << 16;

  /// One of this thread's words.
  struct Word {
    std::uint32_t slot_offset;  ///< in the piece, and so in the LL slot
    std::uint32_t call_offset;  ///< in the call's part
    int call;
    std::uint64_t own;  ///< this rank's input for its own output
  };

  /// The bytes that a block handles in one round: part of a single call, or of the fused range.
  struct Piece {
    std::uint32_t begin;
    std::uint32_t bytes;
    FlagOffset flag_offset;
    Word first;  ///< stays in registers from send() to deliver()
  };

  /// Handles both kinds of piece, so that the reduce loop is instantiated once. Returns false on failure.
  [[nodiscard]] TUTTI_DEVICE bool run_round(bool first) {
    const bool single_call = calls_done_ == 0 || unfused_;
    const Piece piece = single_call ? send_call_piece() : send_fused_piece(first);
    Channel<Ctx> data = read_view(piece.flag_offset);
    deliver(data, piece);
    const bool rejected = !peers_agree(piece);
    if (!data.waiter.report_and_sync()) return false;
    if (rejected) return erase_piece(piece);

    const bool has_data = piece.bytes != 0;
    if (has_data && !channel_.advance()) return false;
    if (unfused_ && !wait_for_block0(calls_done_ + 1)) return false;
    record_progress(single_call, has_data);
    return true;
  }

  /// Sends this block's piece of the next call, as if the call had its own launch.
  [[nodiscard]] TUTTI_DEVICE Piece send_call_piece() {
    const Call& call = fusion_.calls[calls_done_];
    const std::uint32_t begin = fusion_.starts[calls_done_] + ctx_.block() * call.piece;
    const Piece piece = piece_at(begin, call.piece, kSingleCall, calls_done_);
    if (piece.bytes == 0) return piece;

    send_header();   // before the data, since all blocks wait for the comparison of the hashes
    ctx_.barrier();  // or a mismatch report could stop a thread that has yet to send its header
    send(piece);
    channel_.template wait_for_headers<MemoryOrder::kRelaxed>(/*offer_bit=*/0,
                                                              /*compares_hash=*/calls_done_ == 0);
    if (ctx_.block() == 0 && channel_.waiter.report_and_sync()) {
      unfused_ = calls_done_ != 0 || channel_.peers_disagreed_at_start();
      publish_status(unfused_ ? calls_done_ + 1 : kHashesMatch);
    }
    return piece;
  }

  /// Sends this block's next piece of the fused range, even if the hashes are not yet known to match.
  [[nodiscard]] TUTTI_DEVICE Piece send_fused_piece(bool first) {
    const Piece piece = piece_at(fused_offset_, fusion_.piece, kFusedRange, fusion_.count - 1);
    send(piece);
    const bool sends_header = !first || (channel_.round() + 2) % kHeaderPeriod < 2;
    if (sends_header && piece.bytes != 0 && peers_agree(piece)) {
      send_header();
      channel_.template wait_for_headers<MemoryOrder::kRelaxed>();
    }
    return piece;
  }

  TUTTI_DEVICE void send_header() {
    header_work_.signature = fusion_.calls[calls_done_].signature;
    header_work_.fusion_hash = calls_done_ == 0 ? fusion_.hash : 0;
    channel_.template send_header<MemoryOrder::kRelaxed>();
  }

  /// Erases a piece that was sent speculatively, after the hashes did not match. Returns false on failure.
  [[nodiscard]] TUTTI_DEVICE bool erase_piece(const Piece& piece) {
    if (!wait_for_block0(1)) return false;
    TUTTI_NO_UNROLL
    for (std::uint32_t at = piece.first.slot_offset; at < piece.bytes; at += stride()) {
      put(all_peers(comm_), kErased, at, 0);
    }
    ctx_.release();  // before a later launch's header, after which peers may read these slots again
    unfused_ = true;
    return true;
  }

  TUTTI_DEVICE void record_progress(bool single_call, bool has_data) {
    if (!single_call) fused_offset_ += ctx_.blocks() * fusion_.piece;
    const int unfused_calls = single_call ? 1 : 0;
    const bool last = status_ == kHashesMatch && fused_offset_ >= fusion_.starts[fusion_.count];
    const int completed = last ? fusion_.count - calls_done_ : unfused_calls;
    calls_done_ += completed;
    if (has_data || ctx_.block() == 0) channel_.commit(completed);
  }

  [[nodiscard]] TUTTI_DEVICE std::uint32_t stride() const { return ctx_.threads() * kLlWordBytes; }

  /// Up to `max_bytes` from `begin`, within the calls from calls_done_ to `last`.
  [[nodiscard]] TUTTI_DEVICE Piece piece_at(std::uint32_t begin, std::uint32_t max_bytes,
                                            FlagOffset flag_offset, int last) const {
    const std::uint32_t end = fusion_.starts[last + 1];
    Piece piece{begin, min_of(end - min_of(begin, end), max_bytes), flag_offset, {}};
    piece.first = word_at(piece, ctx_.thread() * kLlWordBytes, calls_done_, last);
    return piece;
  }

  /// Finds the word's call by binary search from `first` to `last`, and loads the input. A `slot_offset` past
  /// the end of the piece gives a Word that only ends for_each_word().
  [[nodiscard]] TUTTI_DEVICE Word word_at(const Piece& piece, std::uint32_t slot_offset, int first,
                                          int last) const {
    if (slot_offset >= piece.bytes) return {slot_offset, 0, first, 0};
    const std::uint32_t position = piece.begin + slot_offset;
    TUTTI_NO_UNROLL
    while (first < last) {
      const int middle = (first + last + 1) >> 1;
      if (fusion_.starts[middle] <= position) {
        first = middle;
      } else {
        last = middle - 1;
      }
    }
    const Call& call = fusion_.calls[first];
    const std::uint32_t call_offset = position - fusion_.starts[first];
    const bool contributes = has_input(call.kind, call.root, comm_.rank);
    return {slot_offset, call_offset, first, contributes ? input_for(call, comm_.rank, call_offset) : 0};
  }

  /// Calls `body(call, word)` for each of this thread's words.
  template <class Body>
  TUTTI_DEVICE void for_each_word(const Piece& piece, Body body) const {
    TUTTI_NO_UNROLL
    for (Word word = piece.first; word.slot_offset < piece.bytes;
         word = word_at(piece, word.slot_offset + stride(), word.call, fusion_.count - 1)) {
      body(fusion_.calls[word.call], word);
    }
  }

  [[nodiscard]] TUTTI_DEVICE std::uint64_t input_for(const Call& call, int rank, std::uint32_t at) const {
    const std::size_t part =
        input_has_part_per_rank(call.kind) ? static_cast<std::size_t>(rank) * call.bytes : 0;
    return load_payload(ctx_, {call.in + part, call.bytes}, at);
  }

  [[nodiscard]] TUTTI_DEVICE std::uint32_t slot_kind_offset(FlagOffset flag_offset) const {
    const SlotKind slot_kind = flag_offset == kSingleCall ? SlotKind::kInput : SlotKind::kResult;
    return comm_.layout.ll_slot(0, 0, slot_kind, 0) - comm_.layout.ll_slot(0, 0, SlotKind::kInput, 0);
  }

  /// A Channel for reading only, whose SlotKind::kInput has the slots and the flag that `flag_offset`
  /// selects.
  [[nodiscard]] TUTTI_DEVICE Channel<Ctx> read_view(FlagOffset flag_offset) const {
    const ChannelState state{.rounds = channel_.round() - 1 + flag_offset};
    return {ctx_, comm_, header_work_, {state, 0, channel_.staging + slot_kind_offset(flag_offset)}};
  }

  /// put_to_all(), with the slots and the flag that `flag_offset` selects.
  TUTTI_DEVICE void put(Ranks targets, FlagOffset flag_offset, std::uint32_t slot_offset,
                        std::uint64_t payload) {
    put_to_all(channel_, targets,
               slot_kind_offset(flag_offset) + ll_offset(channel_, SlotKind::kInput, comm_.rank, slot_offset),
               LlLine::of(payload, channel_.round() + flag_offset));
  }

  TUTTI_DEVICE void send(const Piece& piece) {
    for_each_word(piece, [&](const Call& call, Word word) {
      if (call.kind == Kind::kAllReduce || call.kind == Kind::kAllGather) {
        return put(all_peers(comm_), piece.flag_offset, word.slot_offset, word.own);
      }
      if (!has_input(call.kind, call.root, comm_.rank)) return;
      TUTTI_NO_UNROLL
      for (int step = 1; step < comm_.ranks(); ++step) {
        const int peer = comm_.rank_after(step);
        if (!has_output(call.kind, call.root, peer)) continue;
        put({peer, 1}, piece.flag_offset, word.slot_offset,
            input_has_part_per_rank(call.kind) ? input_for(call, peer, word.call_offset) : word.own);
      }
    });
  }

  TUTTI_DEVICE void deliver(Channel<Ctx>& data, const Piece& piece) {
    if (channel_.waiter.failed()) return;
    for_each_word(piece, [&](const Call& call, Word word) TUTTI_INLINE {
      if (!has_output(call.kind, call.root, comm_.rank)) return;
      if (!peers_agree(piece)) return;
      if (!reduces(call.kind)) return receive(data, call, word);
      store_payload(ctx_, {call.out, call.bytes}, word.call_offset,
                    reduce_word(data, call.arithmetic, {.own = call.weight}, {0, comm_.ranks()}, word.own,
                                word.slot_offset));
    });
  }

  TUTTI_DEVICE void receive(Channel<Ctx>& data, const Call& call, Word word) {
    const bool from_all = output_has_part_per_rank(call.kind);
    const Ranks sources = from_all ? Ranks{0, comm_.ranks()} : Ranks{call.root, 1};
    for_each_rank_batch<Ctx, kLlBatch<Ctx>>(sources, [&](Ranks batch) TUTTI_INLINE {
      const Words<Ctx> words = wait_for_words(data, SlotKind::kInput, batch, word.slot_offset, word.own);
      for_each_unrolled<kLlBatch<Ctx>>(batch, [&](int i) TUTTI_INLINE {
        const std::size_t part = from_all ? static_cast<std::size_t>(batch.first + i) * call.bytes : 0;
        store_payload(ctx_, {call.out + part, call.bytes}, word.call_offset, words[i]);
      });
    });
  }

  /// Only block 0 publishes. Nothing replaces kHashesMatch, not even kFailed, so threads that read at
  /// different times agree.
  TUTTI_DEVICE void publish_status(int status) {
    if (ctx_.block() != 0 || status_ == kHashesMatch) return;
    status_ = status;
    TUTTI_NO_UNROLL
    for (std::uint32_t block = 1 + ctx_.thread(); block < ctx_.blocks(); block += ctx_.threads()) {
      ctx_.store_word(&comm_.fusion_state[block], static_cast<std::uint64_t>(status));
    }
  }

  /// Waits until block 0 has received the headers of `calls` calls, or has failed. Block 0's timeout
  /// also bounds this wait.
  [[nodiscard]] TUTTI_DEVICE int wait_for_status(int calls) {
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1; status_ < calls; ++polls) {
      status_ = static_cast<int>(ctx_.load_word(&comm_.fusion_state[ctx_.block()]));
      if (status_ < calls) static_cast<void>(ctx_.pause(polls));
    }
    return status_;
  }

  /// Whether the peers handle the same piece. For the fused range, waits for block 0 to compare the hashes.
  [[nodiscard]] TUTTI_DEVICE bool peers_agree(const Piece& piece) {
    return piece.flag_offset == kSingleCall || wait_for_status(1) == kHashesMatch;
  }

  /// wait_for_status(), followed by a barrier. Returns false if block 0 has failed.
  [[nodiscard]] TUTTI_DEVICE bool wait_for_block0(int calls) {
    return !ctx_.any(wait_for_status(calls) == kFailed);
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  Work& header_work_;
  const Fusion& fusion_;
  std::uint32_t fused_offset_ = 0;  ///< of this block's next piece of the fused range
  int calls_done_ = 0;
  int status_ = 0;        ///< the latest status of block 0 that this thread has seen
  bool unfused_ = false;  ///< the hashes differ, so the calls run one by one
};

}  // namespace tutti
