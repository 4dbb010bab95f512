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

#include "device/channel.hpp"
#include "device/reduce_copy.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

/// The two stages, for one piece.
class OneShot {
 public:
  constexpr OneShot(const Endpoint& self, const Work& work, std::uint64_t at)
      : self_(self), work_(work), at_(at), bytes_(clip(at, work.piece, work.bytes)) {}

  template <class Wire>
  TUTTI_DEVICE void send(Wire& wire) const {
    if (work_.gives(self_.rank)) wire.send(inputs());
  }

  template <class Wire>
  TUTTI_DEVICE void deliver(Wire& wire) const {
    if (!work_.takes(self_.rank)) return;
    const std::byte* own = work_.gives(self_.rank) ? inputs().start_of(self_.rank) : nullptr;
    if (reduces(work_.kind)) {
      wire.combine({.sources = {0, self_.ranks()}, .own = own, .out = work_.out + at_, .bytes = bytes_});
    } else {
      wire.receive(Phase::kScatter, outputs(), own);
    }
  }

 private:
  [[nodiscard]] TUTTI_DEVICE Sources inputs() const {
    return {takers_of(work_, self_), work_.in + at_, input_is_split(work_.kind) ? work_.bytes : 0, bytes_};
  }

  [[nodiscard]] TUTTI_DEVICE Sinks outputs() const {
    return {givers_of(work_, self_), work_.out + at_, output_is_split(work_.kind) ? work_.bytes : 0, bytes_};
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
