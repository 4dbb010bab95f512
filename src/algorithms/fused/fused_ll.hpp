// A Fusion (layout/work.hpp) on a GPU: one one-shot with packets, with a lane for each word where it can.
//
// The words of all calls but the first lie in one row, which the blocks share out. They send their shares at
// once, while block 0 hears whether the ranks' terms agree. If they do not, the blocks erase what they have
// sent, and follow block 0 from call to call, so that none waits for a call that its peers are far from
// making.
//
// Steps:  a round for the first call and, beside it, one for each piece of the row.
// Bytes:  twice each part, on each link that is used.
// Reuse:  by rounds (device/channel.hpp). No call writes what another reads or writes (plan/fusion.hpp).
//         In place, the lane that reads a word is the one that writes it. The row goes into the gather
//         slots under flags that no round has, so a peer that is in another call never takes it for data.
//         Nobody looks at it before the terms agree, by when all that was sent in vain has been erased.
//         A block that begins with the row needs no greeting for it: a peer whose terms have been heard has
//         ended its earlier launches, and so read all it wants of the round before.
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
  /// `header` is the channel's work, in which each round's signature and terms are put.
  TUTTI_DEVICE FusedLl(Channel<Ctx>& channel, Work& header, const Fusion& fusion)
      : channel_(channel), ctx_(channel.ctx), comm_(channel.comm), header_(header), fusion_(fusion) {}

  /// False on failure.
  [[nodiscard]] TUTTI_DEVICE bool run() {
    // Block 0 is busy with the first call, and so its share comes last.
    share_ = fusion_.starts[1] + (ctx_.blocks() - 1 - ctx_.block()) * fusion_.piece;
    done_ = ctx_.block() * fusion_.calls[0].piece < fusion_.starts[1] ? 0 : 1;
    TUTTI_NO_UNROLL
    for (bool first = true; done_ < fusion_.count; first = false) {
      if (make_round(first)) continue;
      tell_blocks(kFailed);
      return false;
    }
    // For the next launch. A barrier has followed each lane's last look.
    if (ctx_.thread() == 0) ctx_.store_word(&comm_.fusion_state[ctx_.block()], 0);
    return true;
  }

 private:
  using Call = Fusion::Call;

  /// What block 0 says is one of these, or else the number of calls whose greetings it has heard.
  static constexpr int kTogether = Fusion::kCapacity + 1;
  static constexpr int kFailed = Fusion::kCapacity + 2;

  /// What is added to the round's number to give packets their flag. All but the first lie in the gather
  /// slots.
  using Marking = std::uint32_t;
  static constexpr Marking kOwnRound = 0;
  static constexpr Marking kRow = 1U << 31;
  static constexpr Marking kErased = 0U - 2;

  /// A greeting that nothing replaces would in the end look new again. So, of this many rounds, the last two
  /// have theirs even if they need none. The rounds that scrub are among them.
  static constexpr std::uint32_t kHeaderPeriod = 1U << 16;

  /// One of this lane's words.
  struct Word {
    std::uint32_t in_slot;  ///< its offset in the stretch, and so in the packet slot
    std::uint32_t in_call;  ///< and in its call's part
    int call;
    std::uint64_t own;  ///< what this rank gives to itself
  };

  /// The part of the row that a block takes in one round.
  struct Stretch {
    std::uint32_t begin;
    std::uint32_t bytes;
    Marking marking;
    Word first;  ///< stays in registers from sending to delivery
  };

  /// Serves all sorts of round, so that the reduce loop is instantiated once. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool make_round(bool first) {
    const bool alone = done_ == 0 || apart_;
    const Stretch stretch = alone ? open_call() : open_share(first);
    Channel<Ctx> data = view(stretch.marking);
    deliver(data, stretch);
    const bool in_vain = !holds(stretch);
    if (!data.waiter.sync_ok()) return false;
    if (in_vain) return take_back(stretch);

    const bool busy = stretch.bytes != 0;
    if (busy && !channel_.advance()) return false;
    if (apart_ && !follow(done_ + 1)) return false;
    move_on(alone, busy);
    return true;
  }

  /// Sends this block's piece of the next call, as if that had a launch of its own.
  [[nodiscard]] TUTTI_DEVICE Stretch open_call() {
    const Call& call = fusion_.calls[done_];
    const std::uint32_t begin = fusion_.starts[done_] + ctx_.block() * call.piece;
    const Stretch stretch = stretch_at(begin, call.piece, kOwnRound, done_);
    if (stretch.bytes == 0) return stretch;

    send_header();   // before sending, since all blocks wait for the answer
    ctx_.barrier();  // or a lane's report of a mismatch could silence another that has yet to greet
    send(stretch);
    channel_.template wait_for_headers<false>(0, done_ == 0);
    if (ctx_.block() == 0 && channel_.waiter.sync_ok()) {
      apart_ = done_ != 0 || channel_.must_restart();
      tell_blocks(apart_ ? done_ + 1 : kTogether);
    }
    return stretch;
  }

  /// Sends this block's next share of the row, whether or not the terms are known to agree.
  [[nodiscard]] TUTTI_DEVICE Stretch open_share(bool first) {
    const Stretch stretch = stretch_at(share_, fusion_.piece, kRow, fusion_.count - 1);
    send(stretch);
    const bool greets = !first || (channel_.round() + 2) % kHeaderPeriod < 2;
    if (greets && stretch.bytes != 0 && holds(stretch)) {
      send_header();
      channel_.template wait_for_headers<false>();
    }
    return stretch;
  }

  TUTTI_DEVICE void send_header() {
    header_.signature = fusion_.calls[done_].signature;
    header_.fusion_hash = done_ == 0 ? fusion_.hash : 0;
    channel_.template send_header<false>();
  }

  /// Erases a share that was sent in vain. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool take_back(const Stretch& stretch) {
    if (!follow(1)) return false;
    TUTTI_NO_UNROLL
    for (std::uint32_t at = stretch.first.in_slot; at < stretch.bytes; at += stride()) {
      put(peers(), kErased, at, 0);
    }
    ctx_.release();  // before a later launch's greeting, after which peers may look there again
    apart_ = true;
    return true;
  }

  TUTTI_DEVICE void move_on(bool alone, bool busy) {
    if (!alone) share_ += ctx_.blocks() * fusion_.piece;
    const int own = alone ? 1 : 0;
    const bool last = verdict_ == kTogether && share_ >= fusion_.starts[fusion_.count];
    const int completed = last ? fusion_.count - done_ : own;
    done_ += completed;
    if (busy || ctx_.block() == 0) channel_.close(completed);
  }

  [[nodiscard]] TUTTI_DEVICE std::uint32_t stride() const { return ctx_.threads() * kPayloadBytes; }

  /// Up to `most` bytes of the calls from the next to the `last`.
  [[nodiscard]] TUTTI_DEVICE Stretch stretch_at(std::uint32_t begin, std::uint32_t most, Marking marking,
                                                int last) const {
    const std::uint32_t end = fusion_.starts[last + 1];
    Stretch stretch{begin, min_of(end - min_of(begin, end), most), marking, {}};
    stretch.first = word_at(stretch, ctx_.thread() * kPayloadBytes, done_, last);
    return stretch;
  }

  /// A word of one of the calls from `first` to `last`, or one past the end of the stretch.
  [[nodiscard]] TUTTI_DEVICE Word word_at(const Stretch& stretch, std::uint32_t in_slot, int first,
                                          int last) const {
    if (in_slot >= stretch.bytes) return {in_slot, 0, first, 0};
    const std::uint32_t place = stretch.begin + in_slot;
    TUTTI_NO_UNROLL
    while (first < last) {
      const int middle = (first + last + 1) >> 1;
      if (fusion_.starts[middle] <= place) {
        first = middle;
      } else {
        last = middle - 1;
      }
    }
    const Call& call = fusion_.calls[first];
    const std::uint32_t in_call = place - fusion_.starts[first];
    const bool gives = has_input(call.kind, call.root, comm_.rank);
    return {in_slot, in_call, first, gives ? input_for(call, comm_.rank, in_call) : 0};
  }

  /// Calls `body(call, word)` for each of this lane's words.
  template <class Body>
  TUTTI_DEVICE void for_each_word(const Stretch& stretch, Body body) const {
    TUTTI_NO_UNROLL
    for (Word word = stretch.first; word.in_slot < stretch.bytes;
         word = word_at(stretch, word.in_slot + stride(), word.call, fusion_.count - 1)) {
      body(fusion_.calls[word.call], word);
    }
  }

  [[nodiscard]] TUTTI_DEVICE std::uint64_t input_for(const Call& call, int rank, std::uint32_t at) const {
    const std::size_t part = input_is_split(call.kind) ? static_cast<std::size_t>(rank) * call.bytes : 0;
    return load_payload(ctx_, {call.in + part, call.bytes}, at);
  }

  [[nodiscard]] TUTTI_DEVICE std::uint32_t offset_of(Marking marking) const {
    const Phase phase = marking == kOwnRound ? Phase::kScatter : Phase::kGather;
    return comm_.layout.ll_slot(0, 0, phase, 0) - comm_.layout.ll_slot(0, 0, Phase::kScatter, 0);
  }

  /// The channel, to read from as if the scatter phase of the round in progress had that marking.
  [[nodiscard]] TUTTI_DEVICE Channel<Ctx> view(Marking marking) const {
    const ChannelState state{.rounds = channel_.round() - 1 + marking};
    return {ctx_, comm_, header_, {state, 0, channel_.staging + offset_of(marking)}};
  }

  /// As put_to_all(), with a marking.
  TUTTI_DEVICE void put(Ranks targets, Marking marking, std::uint32_t in_slot, std::uint64_t payload) {
    put_to_all(channel_, targets,
               offset_of(marking) + ll_offset(channel_, Phase::kScatter, comm_.rank, in_slot),
               LlLine::of(payload, channel_.round() + marking));
  }

  [[nodiscard]] TUTTI_DEVICE Ranks peers() const { return {comm_.rank + 1, comm_.ranks() - 1}; }

  TUTTI_DEVICE void send(const Stretch& stretch) {
    for_each_word(stretch, [&](const Call& call, Word word) {
      if (call.kind == Kind::kAllReduce || call.kind == Kind::kAllGather) {
        return put(peers(), stretch.marking, word.in_slot, word.own);
      }
      if (!has_input(call.kind, call.root, comm_.rank)) return;
      TUTTI_NO_UNROLL
      for (int step = 1; step < comm_.ranks(); ++step) {
        const int peer = comm_.rank_after(step);
        if (!has_output(call.kind, call.root, peer)) continue;
        put({peer, 1}, stretch.marking, word.in_slot,
            input_is_split(call.kind) ? input_for(call, peer, word.in_call) : word.own);
      }
    });
  }

  TUTTI_DEVICE void deliver(Channel<Ctx>& data, const Stretch& stretch) {
    if (channel_.waiter.failed()) return;
    for_each_word(stretch, [&](const Call& call, Word word) TUTTI_INLINE {
      if (!has_output(call.kind, call.root, comm_.rank)) return;
      if (!holds(stretch)) return;
      if (!reduces(call.kind)) return receive(data, call, word);
      store_payload(ctx_, {call.out, call.bytes}, word.in_call,
                    reduce_word(data, call.arithmetic, {.own = call.weight}, {0, comm_.ranks()}, word.own,
                                word.in_slot));
    });
  }

  TUTTI_DEVICE void receive(Channel<Ctx>& data, const Call& call, Word word) {
    const bool from_all = output_is_split(call.kind);
    const Ranks sources = from_all ? Ranks{0, comm_.ranks()} : Ranks{call.root, 1};
    for_each_batch<Ctx, kLlBatch<Ctx>>(sources, [&](Ranks batch) TUTTI_INLINE {
      const Words<Ctx> words = wait_for_words(data, Phase::kScatter, batch, word.in_slot, word.own);
      for_each_in_batch<kLlBatch<Ctx>>(batch, [&](int i) TUTTI_INLINE {
        const std::size_t part = from_all ? static_cast<std::size_t>(batch.first + i) * call.bytes : 0;
        store_payload(ctx_, {call.out + part, call.bytes}, word.in_call, words[i]);
      });
    });
  }

  /// Block 0 never takes back kTogether, so all lanes of a block agree on whether it has said that.
  TUTTI_DEVICE void tell_blocks(int verdict) {
    if (ctx_.block() != 0 || verdict_ == kTogether) return;
    verdict_ = verdict;
    TUTTI_NO_UNROLL
    for (std::uint32_t block = 1 + ctx_.thread(); block < ctx_.blocks(); block += ctx_.threads()) {
      ctx_.store_word(&comm_.fusion_state[block], static_cast<std::uint64_t>(verdict));
    }
  }

  /// Waits until block 0 has heard that many calls, or has failed: its deadline is ours.
  [[nodiscard]] TUTTI_DEVICE int verdict_after(int calls) {
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1; verdict_ < calls; ++polls) {
      verdict_ = static_cast<int>(ctx_.load_word(&comm_.fusion_state[ctx_.block()]));
      if (verdict_ < calls) static_cast<void>(ctx_.pause(polls));
    }
    return verdict_;
  }

  /// Whether the peers take the same stretch. For the row, it waits until that is known.
  [[nodiscard]] TUTTI_DEVICE bool holds(const Stretch& stretch) {
    return stretch.marking == kOwnRound || verdict_after(1) == kTogether;
  }

  /// Keeps the block behind block 0, at a barrier. False if that has failed.
  [[nodiscard]] TUTTI_DEVICE bool follow(int calls) { return !ctx_.any(verdict_after(calls) == kFailed); }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  Work& header_;
  const Fusion& fusion_;
  std::uint32_t share_ = 0;  ///< where this block's next of the row begins
  int done_ = 0;             ///< calls
  int verdict_ = 0;          ///< the latest that this lane knows of
  bool apart_ = false;       ///< the calls go one by one
};

}  // namespace tutti
