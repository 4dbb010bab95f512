// Writes LL lines into peers' slots, and polls for them in this rank's slots.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "device/channel.hpp"
#include "device/load_hints.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

/// The number of ranks that a thread handles at once. Words holds one payload word for each.
template <Context Ctx>
inline constexpr int kLlBatch = kSpecialized<Ctx> ? Ctx::kRanks : 8;
template <Context Ctx>
using Words = std::array<std::uint64_t, kLlBatch<Ctx>>;

/// The staging offset of the LL line that carries payload offset `at` in the round in progress.
template <Context Ctx>
TUTTI_DEVICE std::uint32_t ll_offset(const Channel<Ctx>& channel, SlotKind slot_kind, int source,
                                     std::uint32_t at) {
  return channel.comm.layout.ll_slot(channel.ctx.block(), channel.round(), slot_kind, source) + 2 * at;
}

/// Sends one word. A failed thread sends nothing: it may hold garbage, which a peer would take for data.
template <Context Ctx>
TUTTI_DEVICE void put_word(Channel<Ctx>& channel, std::byte* to, std::uint64_t word) {
  if (!channel.waiter.failed()) channel.ctx.store_line(to, LlLine::of(word, channel.round()));
}

/// Like put_word(), to `offset` in the staging buffers of all `targets`, which may wrap past the last rank.
template <Context Ctx>
TUTTI_DEVICE void put_to_all(Channel<Ctx>& channel, Ranks targets, std::uint32_t offset, LlLine lines) {
  if (channel.waiter.failed()) return;
  for_each_rank_batch<Ctx, kLlBatch<Ctx>>(targets, [&](Ranks batch) TUTTI_INLINE {
    const auto staging = addresses_of<kLlBatch<Ctx>>(as_constant(channel.comm.staging), channel.comm, batch);
    for_each_unrolled<kLlBatch<Ctx>>(batch,
                                     [&](int i) { channel.ctx.store_line(staging[i] + offset, lines); });
  });
}

/// Polls the LL lines at one offset from a batch of sources, all at once. With `kPredicated` the loads have
/// no branches and their addresses stay in registers, which pays only if the thread waits for nothing else.
template <Context Ctx, bool kPredicated = false>
class LinePoller {
 public:
  /// `own` is this rank's word, which is not read from staging.
  TUTTI_DEVICE LinePoller(Channel<Ctx>& channel, SlotKind slot_kind, Ranks sources, std::uint32_t at,
                          std::uint64_t own)
      : channel_(channel),
        sources_(sources),
        first_(channel.staging + ll_offset(channel, slot_kind, sources.first, at)),
        pitch_(channel.comm.layout.ll_pitch()),
        own_index_(channel.comm.rank - sources.first) {
    TUTTI_UNROLL
    for (int i = 0; i < kLlBatch<Ctx>; ++i) lines_[i] = LlLine::of(own, channel.round());
  }

  /// Whether the lines of all sources have arrived.
  [[nodiscard]] TUTTI_DEVICE bool poll() {
    for_each_unrolled<kLlBatch<Ctx>>(sources_, [&](int i) {
      if constexpr (kPredicated) {
        channel_.ctx.load_line_if(i != own_index_, slot(i), lines_[i]);
      } else if (i != own_index_) {
        lines_[i] = channel_.ctx.load_line(slot(i));
      }
    });
    std::uint32_t flag_differences = 0;
    for_each_unrolled<kLlBatch<Ctx>>(
        sources_, [&](int i) { flag_differences |= lines_[i].flag_difference(channel_.round()); });
    return flag_differences == 0;
  }

  /// A source whose line has not arrived, or kNoRank.
  [[nodiscard]] TUTTI_DEVICE int missing() const {
    int missing = kNoRank;
    for_each_unrolled<kLlBatch<Ctx>>(sources_, [&](int i) {
      missing = lines_[i].has_flag(channel_.round()) ? missing : sources_.first + i;
    });
    return missing;
  }

  [[nodiscard]] TUTTI_DEVICE Words<Ctx> words() const {
    Words<Ctx> words;
    TUTTI_UNROLL
    for (int i = 0; i < kLlBatch<Ctx>; ++i) words[i] = lines_[i].payload();
    return words;
  }

 private:
  [[nodiscard]] TUTTI_DEVICE const std::byte* slot(int i) const {
    return channel_.inboxes().from(sources_.first + i, first_ + std::size_t{pitch_} * i);
  }

  Channel<Ctx>& channel_;
  Ranks sources_;
  const std::byte* first_;
  std::uint32_t pitch_;
  int own_index_;
  std::array<LlLine, kLlBatch<Ctx>> lines_;
};

template <Context Ctx>
TUTTI_DEVICE Words<Ctx> wait_for_words(Channel<Ctx>& channel, SlotKind slot_kind, Ranks sources,
                                       std::uint32_t at, std::uint64_t own) {
  LinePoller<Ctx> poller(channel, slot_kind, sources, at, own);
  channel.waiter.wait_for_data([&]() TUTTI_INLINE { return poller.poll(); },
                               [&]() TUTTI_INLINE { return poller.missing(); });
  return poller.words();
}

/// Reduces the words that `sources` sent as input at offset `at`, in rank order. All must have arrived.
/// `words` holds the first batch; later batches are loaded again from staging.
template <Context Ctx>
TUTTI_DEVICE std::uint64_t reduce_arrived(Channel<Ctx>& channel, Arithmetic arithmetic, Weights weights,
                                          Ranks sources, const Words<Ctx>& words, std::uint64_t own,
                                          std::uint32_t at) {
  std::uint64_t result = 0;
  with_math<Ctx>(arithmetic, [&](auto math) TUTTI_INLINE {
    auto total = math.template start<std::uint64_t>();
    const auto add = [&](int source, std::uint64_t word) TUTTI_INLINE {
      math.add(total, word, weights.of(channel.ctx, math, source, source == channel.comm.rank));
    };
    for_each_unrolled<kLlBatch<Ctx>>(sources, [&](int i) TUTTI_INLINE { add(sources.first + i, words[i]); });
    TUTTI_NO_UNROLL
    for (int source = sources.first + kLlBatch<Ctx>; !kSpecialized<Ctx> && source < sources.end(); ++source) {
      const std::byte* slot = channel.inbox(source, ll_offset(channel, SlotKind::kInput, source, at));
      add(source, source == channel.comm.rank ? own : channel.ctx.load_line(slot).payload());
    }
    result = math.template finish<std::uint64_t>(total);
  });
  return result;
}

/// Waits for the words that `sources` sent as input at offset `at`, and reduces them.
template <Context Ctx>
TUTTI_DEVICE std::uint64_t reduce_word(Channel<Ctx>& channel, Arithmetic arithmetic, Weights weights,
                                       Ranks sources, std::uint64_t own, std::uint32_t at) {
  Words<Ctx> words;
  int skipped = kSpecialized<Ctx> ? 0 : (sources.count - 1) & -kLlBatch<Ctx>;  // ends with the first batch
  TUTTI_NO_UNROLL
  do {
    words = wait_for_words(channel, SlotKind::kInput, sources.after(skipped), at, own);
    skipped -= kLlBatch<Ctx>;
  } while (skipped >= 0);
  return reduce_arrived(channel, arithmetic, weights, sources, words, own, at);
}

/// Call between load_start_state() and the first send_header(). Otherwise one thread could report a mismatch
/// before another has loaded DeviceComm::faulted; that thread would start as failed and never send its
/// header. A specialized kernel needs no barrier: the threads that send headers are in one wave.
template <Context Ctx>
TUTTI_DEVICE void barrier_before_headers(Ctx& ctx) {
  if (!kSpecialized<Ctx>) ctx.barrier();
}

/// Exchanges the headers of an LL round. This must precede any wait for data, which a peer in a different
/// call would never send. False on failure.
template <Context Ctx>
[[nodiscard]] TUTTI_DEVICE bool exchange_headers(Channel<Ctx>& channel) {
  channel.template send_header<MemoryOrder::kRelaxed>();
  channel.template wait_for_headers<MemoryOrder::kRelaxed>();
  return !channel.work.arithmetic.weights_differ ||
         channel.waiter.report_and_sync();  // all threads read weights
}

}  // namespace tutti
