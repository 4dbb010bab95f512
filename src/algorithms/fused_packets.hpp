// A Fusion (device/work.hpp) on a GPU: one one-shot with packets, with a lane for each word where it can.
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
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/packets.hpp"
#include "support/math.hpp"

namespace tutti {

template <Context Ctx>
class FusedPackets {
 public:
  /// `greeting` is the channel's work, in which each round's signature and terms are put.
  TUTTI_DEVICE FusedPackets(Channel<Ctx>& channel, Work& greeting, const Fusion& fusion)
      : channel_(channel), ctx_(channel.ctx), self_(channel.self), greeting_(greeting), fusion_(fusion) {}

  TUTTI_DEVICE void run() {
    // Block 0 is busy with the first call, and so its share comes last.
    share_ = share_at(fusion_.starts[1] + (ctx_.blocks() - 1 - ctx_.block()) * fusion_.piece);
    done_ = ctx_.block() * fusion_.calls[0].piece < fusion_.starts[1] ? 0 : 1;
    undecided_ = ctx_.block() != 0;
    TUTTI_NO_UNROLL
    while (done_ < fusion_.count) {
      if (!make_round()) return tell_blocks(kFailed);
    }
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

  /// A part of the row.
  struct Stretch {
    std::uint32_t begin;
    std::uint32_t end;
    int call;  ///< none before this one has a word in it for this lane
  };

  /// Serves all sorts of round, so that the reduce loop is instantiated once. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool make_round() {
    const bool alone = done_ == 0 || !together_;
    const Stretch stretch = alone ? piece_of(done_) : share_;
    const bool busy = stretch.begin < stretch.end;
    greeting_.signature = fusion_.calls[done_].signature;
    greeting_.terms = done_ == 0 ? fusion_.hash : 0;
    if (busy && alone) {  // before sending, since all blocks wait for the answer
      channel_.template greet<false>();
      ctx_.barrier();  // or a lane's report of a mismatch could silence another that has yet to greet
    }
    send(stretch, alone ? kOwnRound : kRow);
    if (!alone && undecided_) {
      undecided_ = false;
      if (!follow(1)) return false;
      if (!together_) {
        send(stretch, kErased);
        ctx_.release();  // before a later launch's greeting, after which peers may look there again
        return true;
      }
    }

    if (busy && !conclude(stretch, alone ? done_ + 1 : 0)) return false;
    if (alone && done_ != 0 && ctx_.block() != 0 && !follow(done_ + 1)) return false;
    move_on(alone, busy);
    return true;
  }

  TUTTI_DEVICE void move_on(bool alone, bool busy) {
    if (!alone) share_ = share_at(share_.begin + ctx_.blocks() * fusion_.piece);
    const int own = alone ? 1 : 0;
    const int completed =
        together_ && !undecided_ && share_.begin >= share_.end ? fusion_.count - done_ : own;
    done_ += completed;
    if (busy || ctx_.block() == 0) channel_.close(completed);
  }

  [[nodiscard]] TUTTI_DEVICE Stretch piece_of(int index) const {
    const std::uint32_t begin = fusion_.starts[index] + ctx_.block() * fusion_.calls[index].piece;
    return {begin, lesser(begin + fusion_.calls[index].piece, fusion_.starts[index + 1]), index};
  }

  [[nodiscard]] TUTTI_DEVICE Stretch share_at(std::uint32_t begin) const {
    const std::uint32_t end = lesser(begin + fusion_.piece, fusion_.starts[fusion_.count]);
    const std::uint32_t own = begin + ctx_.lane() * kPayloadBytes;
    return {begin, end, own < end ? call_at(own, 1) : 1};
  }

  [[nodiscard]] TUTTI_DEVICE std::uint32_t offset_of(Marking marking) const {
    const Phase phase = marking == kOwnRound ? Phase::kScatter : Phase::kGather;
    return self_.geometry.packet_slot(0, 0, phase, 0) - self_.geometry.packet_slot(0, 0, Phase::kScatter, 0);
  }

  /// The channel, as if the scatter phase of the round in progress had that marking.
  [[nodiscard]] TUTTI_DEVICE Channel<Ctx> view(Marking marking) const {
    const ChannelState state{.rounds = channel_.round() - 1 + marking};
    return {ctx_, self_, greeting_, {state, channel_.watch.failed(), channel_.window + offset_of(marking)}};
  }

  /// The call that holds a place in the row. It is `first` or a later one.
  [[nodiscard]] TUTTI_DEVICE int call_at(std::uint32_t place, int first) const {
    int last = place < fusion_.starts[first + 1] ? first : fusion_.count - 1;
    TUTTI_NO_UNROLL
    while (first < last) {
      const int middle = (first + last + 1) / 2;
      if (fusion_.starts[middle] <= place) {
        first = middle;
      } else {
        last = middle - 1;
      }
    }
    return first;
  }

  /// This lane's words of one call.
  struct Run {
    std::uint32_t first;  ///< offsets in the call's part
    std::uint32_t end;
    std::uint32_t to_slot;  ///< added to those, gives offsets in the packet slot
  };

  [[nodiscard]] TUTTI_DEVICE std::uint32_t stride() const { return ctx_.lanes() * kPayloadBytes; }

  /// Calls `body(call, run)` for each call of which this lane has words in the stretch.
  template <class Body>
  TUTTI_DEVICE void for_each_run(Stretch stretch, Body body) const {
    int index = stretch.call;
    TUTTI_NO_UNROLL
    for (std::uint32_t place = stretch.begin + ctx_.lane() * kPayloadBytes; place < stretch.end;) {
      index = call_at(place, index);
      const std::uint32_t start = fusion_.starts[index];
      const std::uint32_t end = lesser(fusion_.starts[index + 1], stretch.end);
      body(fusion_.calls[index], Run{place - start, end - start, start - stretch.begin});
      place += (end - place + stride() - 1) & ~(stride() - 1);
    }
  }

  /// Ends a round. `number` counts from 1 the call that has it alone, and is 0 if none does. False on
  /// failure.
  [[nodiscard]] TUTTI_DEVICE bool conclude(Stretch stretch, int number) {
    Channel<Ctx> data = view(number != 0 ? kOwnRound : kRow);
    if (number == 0) channel_.template greet<false>();
    channel_.template hear<false>(0, number == 1);
    if (number != 0 && ctx_.block() == 0 && channel_.watch.all_well()) {
      together_ = number == 1 && !channel_.false_start();
      tell_blocks(together_ ? kTogether : number);
    }
    for_each_run(stretch, [&](const Call& call, Run run) TUTTI_INLINE {
      if (!has_output(call.kind, call.root, self_.rank)) return;
      if (reduces(call.kind)) {
        combine(data, call, run);
      } else {
        receive(data, call, run);
      }
    });
    return data.watch.all_well() && channel_.advance();
  }

  [[nodiscard]] TUTTI_DEVICE std::uint64_t input_for(const Call& call, int rank, std::uint32_t at) const {
    const std::size_t part = input_is_split(call.kind) ? static_cast<std::size_t>(rank) * call.bytes : 0;
    return load_payload(ctx_, {call.in + part, call.bytes}, at);
  }

  TUTTI_DEVICE void send(Stretch stretch, Marking marking) {
    Channel<Ctx> data = view(marking);
    for_each_run(stretch, [&](const Call& call, Run run) {
      if (!has_input(call.kind, call.root, self_.rank)) return;
      TUTTI_NO_UNROLL
      for (std::uint32_t at = run.first; at < run.end; at += stride()) {
        const std::uint32_t offset =
            offset_of(marking) + packet_offset(data, Phase::kScatter, self_.rank, at + run.to_slot);
        std::uint64_t word = 0;
        TUTTI_NO_UNROLL
        for (int step = 1; step < self_.ranks(); ++step) {
          const int peer = self_.after(step);
          std::byte* window = self_.windows[peer];
          if (step == 1 || input_is_split(call.kind)) word = input_for(call, peer, at);
          if (has_output(call.kind, call.root, peer)) put_word(data, window + offset, word);
        }
      }
    });
  }

  TUTTI_DEVICE void combine(Channel<Ctx>& data, const Call& call, Run run) {
    with_math<Ctx>(call.arithmetic, [&](auto math) TUTTI_INLINE {
      TUTTI_NO_UNROLL
      for (std::uint32_t at = run.first; at < run.end; at += stride()) {
        const std::uint64_t result = fold_word(data, math, {.own = call.weight}, {0, self_.ranks()},
                                               input_for(call, self_.rank, at), at + run.to_slot);
        store_payload(ctx_, {call.out, call.bytes}, at, result);
      }
    });
  }

  TUTTI_DEVICE void receive(Channel<Ctx>& data, const Call& call, Run run) {
    const bool from_all = output_is_split(call.kind);
    const Ranks sources = from_all ? Ranks{0, self_.ranks()} : Ranks{call.root, 1};
    TUTTI_NO_UNROLL
    for (std::uint32_t at = run.first; at < run.end; at += stride()) {
      const std::uint64_t own = sources.contain(self_.rank) ? input_for(call, self_.rank, at) : 0;
      TUTTI_NO_UNROLL
      for (int base = sources.first; base < sources.end(); base += kPacketDepth) {
        const Words words = take_scattered(data, sources, base, at + run.to_slot);
        TUTTI_UNROLL
        for (int i = 0; i < kPacketDepth; ++i) {
          const int source = base + i;
          if (source >= sources.end()) break;
          const std::size_t part = from_all ? static_cast<std::size_t>(source) * call.bytes : 0;
          store_payload(ctx_, {call.out + part, call.bytes}, at, source == self_.rank ? own : words[i]);
        }
      }
    }
  }

  TUTTI_DEVICE void tell_blocks(int verdict) {
    if (ctx_.block() != 0) return;
    TUTTI_NO_UNROLL
    for (std::uint32_t block = 1 + ctx_.lane(); block < ctx_.blocks(); block += ctx_.lanes()) {
      ctx_.store_word(&self_.verdicts[block], static_cast<std::uint64_t>(verdict));
    }
  }

  /// Waits until block 0 has heard that many calls, or has failed: its deadline is ours. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool follow(int calls) {
    int verdict = 0;
    if (ctx_.lane() == 0) {
      std::uint64_t* word = &self_.verdicts[ctx_.block()];
      TUTTI_NO_UNROLL
      for (std::uint32_t polls = 1; (verdict = static_cast<int>(ctx_.load_word(word))) < calls; ++polls) {
        static_cast<void>(ctx_.pause(polls));
      }
      if (verdict == kTogether || calls == fusion_.count) ctx_.store_word(word, 0);  // for the next launch
    }
    together_ = ctx_.any(verdict == kTogether);
    return together_ || !ctx_.any(verdict == kFailed);
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const Endpoint& self_;
  Work& greeting_;
  const Fusion& fusion_;
  Stretch share_{};         ///< this block's next of the row
  int done_ = 0;            ///< calls
  bool undecided_ = false;  ///< block 0 has yet to tell this one
  bool together_ = true;    ///< until block 0 has heard otherwise
};

}  // namespace tutti
