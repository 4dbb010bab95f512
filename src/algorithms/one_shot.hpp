// One-shot: every rank pushes straight to each rank that needs its data. It serves every collective,
// over either wire.
//
// Steps:  one round for each piece: send, then combine or copy out what arrived.
// Bytes:  one part (Work::bytes) on each link that is used. That is the least possible for the split
//         collectives. For all-reduce it is P/2 times the least: the price of a single hop.
// Reuse:  by rounds (device/channel.hpp). In place, a piece is sent before exchange() and overwritten
//         after it, by the same block.
#pragma once

#include <cstdint>

#include "backend/portable.hpp"
#include "device/channel.hpp"
#include "device/fold.hpp"
#include "support/math.hpp"

namespace tutti {

/// The two stages, for one piece.
class OneShot {
 public:
  constexpr OneShot(const Endpoint& self, const Work& work, std::uint64_t at)
      : self_(self), work_(work), at_(at), bytes_(clip(at, work.piece, work.bytes)) {}

  template <class Wire>
  TUTTI_DEVICE void send(Wire& wire) const {
    wire.send([&](int to) { return input_for(to); });
  }

  template <class Wire>
  TUTTI_DEVICE void deliver(Wire& wire) const {
    const Source own = input_for(self_.rank);
    const Sink result = output_from(self_.rank);
    if (reduces(work_.kind)) {
      wire.combine(
          {.sources = {0, self_.ranks()}, .own = own.data, .out = result.data, .bytes = result.bytes});
    } else {
      if (own.data != result.data) wire.keep(result.data, own);
      wire.receive(Phase::kScatter, [&](int from) { return output_from(from); });
    }
  }

 private:
  [[nodiscard]] TUTTI_DEVICE Source input_for(int to) const {
    if (!work_.gives(self_.rank) || !work_.takes(to)) return {};
    return {work_.in + to * (input_is_split(work_.kind) ? work_.bytes : 0) + at_, bytes_};
  }

  [[nodiscard]] TUTTI_DEVICE Sink output_from(int from) const {
    if (!work_.gives(from) || !work_.takes(self_.rank)) return {};
    return {work_.out + from * (output_is_split(work_.kind) ? work_.bytes : 0) + at_, bytes_};
  }

  const Endpoint& self_;
  const Work& work_;
  std::uint64_t at_;
  std::uint32_t bytes_;
};

template <Context Ctx, class Wire>
TUTTI_DEVICE void one_shot(Channel<Ctx>& channel, Wire wire) {
  const Work& work = channel.work;
  const std::uint64_t stride = std::uint64_t{channel.ctx.blocks()} * work.piece;
  TUTTI_NO_UNROLL
  for (std::uint64_t at = std::uint64_t{channel.ctx.block()} * work.piece; at < work.bytes; at += stride) {
    const OneShot stages(channel.self, work, at);
    do {
      stages.send(wire);
      if (!wire.exchange()) return;
    } while (wire.false_start());
    stages.deliver(wire);
    if (!wire.finish()) return;
  }
}

}  // namespace tutti
