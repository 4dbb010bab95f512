// Putting packets into peers' slots, and waiting for them in our own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/channel.hpp"
#include "support/math.hpp"

namespace tutti {

inline constexpr int kPacketDepth = 4;  ///< loads that a lane has in flight
using Words = std::array<std::uint64_t, kPacketDepth>;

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

struct Awaited {
  int peer;  ///< if it is this rank, the packets are loaded but not waited for
  std::uint32_t offset;
};

/// Waits for the packets that `awaited(i)` names, all at once. A caller with fewer names one twice,
/// which takes fewer instructions than leaving one out.
template <Context Ctx, class Describe>
TUTTI_DEVICE Words take_words(Channel<Ctx>& channel, Describe awaited) {
  Words words{};
  channel.watch.template wait<true>([&] {
    std::array<Packets, kPacketDepth> packets;
    TUTTI_UNROLL
    for (int i = 0; i < kPacketDepth; ++i) {
      packets[i] = channel.ctx.load_packets(channel.window + awaited(i).offset);
    }
    int missing = kNobody;
    TUTTI_UNROLL
    for (int i = 0; i < kPacketDepth; ++i) {
      const int peer = awaited(i).peer;
      missing = packets[i].carry(channel.round()) || peer == channel.self.rank ? missing : peer;
      words[i] = packets[i].payload();
    }
    return missing;
  });
  return words;
}

/// Waits for the words at offset `at` that the sources from `base` on have scattered.
template <Context Ctx>
TUTTI_DEVICE Words take_scattered(Channel<Ctx>& channel, Ranks sources, int base, std::uint32_t at) {
  const std::uint32_t offset = packet_offset(channel, Phase::kScatter, 0, at);
  return take_words(channel, [&](int i) {
    const int source = lesser(base + i, sources.end() - 1);
    return Awaited{source,
                   offset + static_cast<std::uint32_t>(source) * channel.self.geometry.packet_pitch()};
  });
}

/// Combines the words at offset `at` that `sources` scattered, in rank order, as they arrive.
template <Context Ctx, class M>
TUTTI_DEVICE std::uint64_t fold_word(Channel<Ctx>& channel, const M& math, Weights weights, Ranks sources,
                                     std::uint64_t own, std::uint32_t at) {
  auto total = math.template start<std::uint64_t>();
  TUTTI_NO_UNROLL
  for (int base = sources.first; base < sources.end(); base += kPacketDepth) {
    const Words words = take_scattered(channel, sources, base, at);
    TUTTI_UNROLL
    for (int i = 0; i < kPacketDepth; ++i) {
      const int source = base + i;
      if (source >= sources.end()) break;
      const bool is_own = source == channel.self.rank;
      math.add(total, is_own ? own : words[i], weights.of(channel.ctx, math, source, is_own));
    }
  }
  return math.template finish<std::uint64_t>(total);
}

/// Opens a round of packets. Greetings are heard before any wait for data, which a peer that is in
/// another call would never send. False on failure.
template <Context Ctx>
[[nodiscard]] TUTTI_DEVICE bool exchange_greetings(Channel<Ctx>& channel) {
  channel.template greet<false>();
  // No lane goes on before all have sent: its in-place result might overwrite another's input, and its
  // report of a mismatch would silence a lane that has yet to greet. The stores' flight hides the cost.
  channel.ctx.barrier();
  channel.template hear<false>();
  return !channel.work.arithmetic.weights_differ || channel.watch.all_well();  // all lanes read the weights
}

}  // namespace tutti
