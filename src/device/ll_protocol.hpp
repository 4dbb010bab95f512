// The LL protocol: every four bytes travel with their own flag, so no fence is needed and a thread continues
// as soon as its own data has arrived. Half of the bytes on the link are flags.
//
// LlProtocol has the interface of SimpleProtocol, but waits for data in reduce() and receive(), and ends the
// round in finish(). So two-shot's inputs and results travel in the same round.
//
// In place is safe: a thread has the same offsets in every part, so it reads a word before it overwrites it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/ll_lines.hpp"
#include "device/load_hints.hpp"
#include "device/reduce_copy.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
class LlProtocol {
 public:
  TUTTI_DEVICE explicit LlProtocol(Channel<Ctx>& channel)
      : channel_(channel), ctx_(channel.ctx), comm_(channel.comm) {}

  TUTTI_DEVICE void send(const SourceParts& parts) {
    for_each_word(parts.bytes, [&](std::uint32_t at) TUTTI_INLINE {
      const std::uint32_t offset = ll_offset(channel_, SlotKind::kInput, comm_.rank, at);
      if (parts.pitch == 0) {
        const std::uint64_t word = load_payload(ctx_, {parts.data, parts.bytes}, at);
        put_to_all(channel_, peers_among(parts.ranks, comm_), offset, LlLine::of(word, channel_.round()));
        return cache_own_word(at, word);
      }
      for_each_rank_batch<Ctx, kLlBatch<Ctx>>(parts.longer_than(at), [&](Ranks batch) TUTTI_INLINE {
        const Words<Ctx> words = load_words(parts, batch, at);
        const auto staging = addresses_of<kLlBatch<Ctx>>(as_constant(comm_.staging), comm_, batch);
        wait_for_loads(words);
        for_each_unrolled<kLlBatch<Ctx>>(batch, [&](int i) {
          if (batch.first + i == comm_.rank) cache_own_word(at, words[i]);
          if (batch.first + i != comm_.rank) put_word(channel_, staging[i] + offset, words[i]);
        });
      });
    });
  }

  [[nodiscard]] TUTTI_DEVICE bool sync_round() { return exchange_headers(channel_); }

  [[nodiscard]] static TUTTI_DEVICE bool must_restart() { return false; }

  TUTTI_DEVICE void reduce(const ReduceSpec& spec) {
    for_each_word(spec.bytes, [&](std::uint32_t at) TUTTI_INLINE {
      const std::uint64_t result =
          reduce_word(channel_, channel_.work.arithmetic, channel_.weights(channel_.round()), spec.sources,
                      own_word({spec.own, spec.bytes}, at), at);
      put_to_all(channel_, spec.targets, ll_offset(channel_, SlotKind::kResult, comm_.rank, at),
                 LlLine::of(result, channel_.round()));
      if (spec.out != nullptr) store_payload(ctx_, {spec.out, spec.bytes}, at, result);
    });
  }

  TUTTI_DEVICE void receive(SlotKind slot_kind, const SinkParts& parts, const std::byte* own = nullptr) {
    for_each_word(parts.bytes, [&](std::uint32_t at) TUTTI_INLINE {
      const std::uint64_t word = own_word({own, parts.bytes}, at);
      for_each_rank_batch<Ctx, kLlBatch<Ctx>>(parts.longer_than(at), [&](Ranks batch) TUTTI_INLINE {
        store_words(parts, batch, at, wait_for_words(channel_, slot_kind, batch, at, word),
                    own != nullptr ? kNoRank : comm_.rank);
      });
    });
  }

  [[nodiscard]] TUTTI_DEVICE bool finish() { return channel_.advance(); }

 private:
  /// The offset in a piece of this thread's first 8-byte word.
  [[nodiscard]] TUTTI_DEVICE std::uint32_t first_word() const { return ctx_.thread() * kLlWordBytes; }

  template <class Body>
  TUTTI_DEVICE void for_each_word(std::uint32_t bytes, Body body) const {
    TUTTI_NO_UNROLL
    for (std::uint32_t at = first_word(); at < bytes; at += ctx_.threads() * kLlWordBytes) body(at);
  }

  // send() caches the thread's first word of this rank's own part in a register, for reduce() and receive().
  TUTTI_DEVICE void cache_own_word(std::uint32_t at, std::uint64_t word) {
    cached_word_ = at == first_word() ? word : cached_word_;
  }
  [[nodiscard]] TUTTI_DEVICE std::uint64_t own_word(Source own, std::uint32_t at) const {
    return at == first_word() || own.data == nullptr ? cached_word_ : load_payload(ctx_, own, at);
  }

  /// Whether all the words at offset `at` are whole and aligned.
  template <class Byte>
  static TUTTI_DEVICE bool are_whole_words(const Parts<Byte>& parts, std::uint32_t at) {
    if (kSpecialized<Ctx>) return true;
    return is_aligned(parts.data, kLlWordBytes) && parts.pitch % kLlWordBytes == 0 &&
           (parts.last_bytes % kLlWordBytes == 0 || parts.last_bytes - at >= kLlWordBytes);
  }

  [[nodiscard]] TUTTI_DEVICE Words<Ctx> load_words(const SourceParts& parts, Ranks batch,
                                                   std::uint32_t at) const {
    Words<Ctx> words{};
    if (are_whole_words(parts, at)) {
      const std::byte* from = parts.start_of(batch.first) + at;
      for_each_unrolled<kLlBatch<Ctx>>(batch, [&](int i) {
        words[i] = ctx_.template load<CacheHint::kStreaming, std::uint64_t>(from + i * parts.pitch);
      });
    } else {
      for_each_unrolled<kLlBatch<Ctx>>(
          batch, [&](int i) TUTTI_INLINE { words[i] = load_payload(ctx_, parts.of(batch.first + i), at); });
    }
    return words;
  }

  TUTTI_DEVICE void store_words(const SinkParts& parts, Ranks batch, std::uint32_t at,
                                const Words<Ctx>& words, int skipped_rank) const {
    if (are_whole_words(parts, at)) {
      std::byte* to = parts.start_of(batch.first) + at;
      for_each_unrolled<kLlBatch<Ctx>>(batch, [&](int i) {
        if (batch.first + i != skipped_rank)
          ctx_.template store<CacheHint::kStreaming>(to + i * parts.pitch, words[i]);
      });
    } else {
      for_each_unrolled<kLlBatch<Ctx>>(batch, [&](int i) TUTTI_INLINE {
        if (batch.first + i != skipped_rank) store_payload(ctx_, parts.of(batch.first + i), at, words[i]);
      });
    }
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  std::uint64_t cached_word_ = 0;
};

}  // namespace tutti
