// Putting packets into peers' slots, and waiting for them in our own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/channel.hpp"
#include "support/math.hpp"

namespace tutti {

/// The ranks that a lane deals with at once, and a word for each.
template <Context Ctx>
inline constexpr int kPacketBatch = kCommon<Ctx> ? Ctx::kRanks : 8;
template <Context Ctx>
using Words = std::array<std::uint64_t, kPacketBatch<Ctx>>;

/// Where the packets for the payload at offset `at` lie in a window, in the round in progress.
template <Context Ctx>
TUTTI_DEVICE std::uint32_t packet_offset(const Channel<Ctx>& channel, Phase phase, int source,
                                         std::uint32_t at) {
  return channel.self.geometry.packet_slot(channel.ctx.block(), channel.round(), phase, source) + 2 * at;
}

/// A lane that has failed may hold garbage, which a healthy peer must never take for data.
template <Context Ctx>
TUTTI_DEVICE void put_word(Channel<Ctx>& channel, std::byte* to, std::uint64_t word) {
  if (!channel.watch.failed()) channel.ctx.store_packets(to, Packets::of(word, channel.round()));
}

/// As put_word(), at `offset` in the windows of all `targets`, which may wrap.
template <Context Ctx>
TUTTI_DEVICE void put_to_all(Channel<Ctx>& channel, Ranks targets, std::uint32_t offset, Packets packets) {
  if (channel.watch.failed()) return;
  for_each_batch<Ctx, kPacketBatch<Ctx>>(targets, [&](Ranks batch) TUTTI_INLINE {
    const auto windows = addresses_of<kPacketBatch<Ctx>>(channel.self.windows, channel.self, batch);
    for_each_in_batch<kPacketBatch<Ctx>>(
        batch, [&](int i) { channel.ctx.store_packets(windows[i] + offset, packets); });
  });
}

/// Waits for the words at offset `at` from a batch of `sources`, all at once. `own` stands for this rank's.
template <Context Ctx>
TUTTI_DEVICE Words<Ctx> take_words(Channel<Ctx>& channel, Phase phase, Ranks sources, std::uint32_t at,
                                   std::uint64_t own) {
  const std::byte* first = channel.window + packet_offset(channel, phase, sources.first, at);
  const std::uint32_t pitch = channel.self.geometry.packet_pitch();
  const int own_place = channel.self.rank - sources.first;
  std::array<Packets, kPacketBatch<Ctx>> packets;
  TUTTI_UNROLL
  for (int i = 0; i < kPacketBatch<Ctx>; ++i) packets[i] = Packets::of(own, channel.round());

  const auto arrived = [&]() TUTTI_INLINE {
    for_each_in_batch<kPacketBatch<Ctx>>(sources, [&](int i) {
      if (i != own_place) packets[i] = channel.ctx.load_packets(first + std::size_t{pitch} * i);
    });
    std::uint32_t wrong = 0;
    for_each_in_batch<kPacketBatch<Ctx>>(sources,
                                         [&](int i) { wrong |= packets[i].unlike(channel.round()); });
    return wrong == 0;
  };
  channel.watch.wait_for_data(arrived, [&]() TUTTI_INLINE {
    int missing = kNobody;
    for_each_in_batch<kPacketBatch<Ctx>>(
        sources, [&](int i) { missing = packets[i].carry(channel.round()) ? missing : sources.first + i; });
    return missing;
  });

  Words<Ctx> words;
  TUTTI_UNROLL
  for (int i = 0; i < kPacketBatch<Ctx>; ++i) words[i] = packets[i].payload();
  return words;
}

/// Combines the words at offset `at` that `sources` scattered, in rank order.
template <Context Ctx>
TUTTI_DEVICE std::uint64_t fold_word(Channel<Ctx>& channel, Arithmetic arithmetic, Weights weights,
                                     Ranks sources, std::uint64_t own, std::uint32_t at) {
  // The first batch comes last, and stays in registers. Any others are read again.
  Words<Ctx> words;
  int skipped = kCommon<Ctx> ? 0 : (sources.count - 1) & -kPacketBatch<Ctx>;
  std::uint64_t result = 0;
  TUTTI_NO_UNROLL
  do {
    words = take_words(channel, Phase::kScatter, sources.after(skipped), at, own);
    skipped -= kPacketBatch<Ctx>;
  } while (skipped >= 0);

  with_math<Ctx>(arithmetic, [&](auto math) TUTTI_INLINE {
    auto total = math.template start<std::uint64_t>();
    const auto add = [&](int source, std::uint64_t word) TUTTI_INLINE {
      math.add(total, word, weights.of(channel.ctx, math, source, source == channel.self.rank));
    };
    for_each_in_batch<kPacketBatch<Ctx>>(sources,
                                         [&](int i) TUTTI_INLINE { add(sources.first + i, words[i]); });
    TUTTI_NO_UNROLL
    for (int source = sources.first + kPacketBatch<Ctx>; !kCommon<Ctx> && source < sources.end(); ++source) {
      const std::byte* slot = channel.window + packet_offset(channel, Phase::kScatter, source, at);
      add(source, source == channel.self.rank ? own : channel.ctx.load_packets(slot).payload());
    }
    result = math.template finish<std::uint64_t>(total);
  });
  return result;
}

/// Comes between read_standing() and the first greeting, or one lane's report of a mismatch could silence
/// another that has yet to start. In the common case those that greet are in one wave, and start together.
template <Context Ctx>
TUTTI_DEVICE void start_together(Ctx& ctx) {
  if (!kCommon<Ctx>) ctx.barrier();
}

/// Opens a round of packets. Greetings are heard before any wait for data, which a peer that is in
/// another call would never send. False on failure.
template <Context Ctx>
[[nodiscard]] TUTTI_DEVICE bool exchange_greetings(Channel<Ctx>& channel) {
  channel.template greet<false>();
  channel.template hear<false>();
  return !channel.work.arithmetic.weights_differ || channel.watch.all_well();  // all lanes read the weights
}

}  // namespace tutti
