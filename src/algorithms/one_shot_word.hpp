// The smallest all-reduce: one-shot with packets, where the grid has a lane for every word.
//
// A call this small is timed by the instructions on one lane's path. So there is no loop over pieces
// and no barrier before the send, the input stays in a register, and the first loads go out together.
//
// Steps:  one round.
// Bytes:  twice the buffer on each link.
// Reuse:  by rounds (device/channel.hpp). In place, the lane that reads a word is the one that writes it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/packets.hpp"
#include "support/math.hpp"

namespace tutti {

template <Context Ctx>
TUTTI_DEVICE void one_shot_word(Ctx& ctx, const Endpoint& self, const Work& work) {
  const std::uint32_t start = ctx.block() * work.piece;
  const std::uint32_t bytes = lesser(static_cast<std::uint32_t>(work.bytes) - start, work.piece);
  const std::uint32_t at = ctx.lane() * kPayloadBytes;

  std::byte* window = self.windows[self.after(1)];
  const Standing standing = read_standing(ctx, self);
  const std::uint64_t own = at < bytes ? load_payload(ctx, {work.in + start, bytes}, at) : 0;
  Channel<Ctx> channel(ctx, self, work, standing);

  if (at < bytes) {
    const std::uint32_t offset = packet_offset(channel, Phase::kScatter, self.rank, at);
    TUTTI_NO_UNROLL
    for (int step = 2;; ++step) {
      put_word(channel, window + offset, own);
      if (step == self.ranks()) break;
      window = self.windows[self.after(step)];
    }
  }
  if (exchange_greetings(channel) && at < bytes) {
    std::uint64_t result = 0;
    with_math<Ctx>(work.arithmetic, [&](auto math) {
      result = fold_word(channel, math, channel.weights(channel.round()), {0, self.ranks()}, own, at);
    });
    store_payload(ctx, {work.out + start, bytes}, at, result);
  }
  if (channel.advance()) channel.close();
}

}  // namespace tutti
