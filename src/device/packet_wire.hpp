// The packet protocol: every four bytes travel with their own flag, so no fence is needed and a lane
// goes on the moment its own data is there. Half of the bytes on the link are flags.
//
// It has the interface of the bulk wire, but waits in combine() and receive(), and ends the round in
// finish(). So both phases of a two-shot fit into one round.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/fold.hpp"
#include "device/packets.hpp"

namespace tutti {

template <Context Ctx>
class PacketWire {
 public:
  TUTTI_DEVICE explicit PacketWire(Channel<Ctx>& channel)
      : channel_(channel), ctx_(channel.ctx), self_(channel.self) {}

  template <class SpanFor>
  TUTTI_DEVICE void send(SpanFor span_for) {
    for_each_peer(ctx_, self_, [&](int peer, Crew crew) {
      const Source from = span_for(peer);
      std::byte* window = self_.windows[peer];
      for_each_batch(crew, from.bytes, [&](std::uint32_t first, std::uint32_t stride) {
        Words words{};
        for_each_word(first, stride, from.bytes,
                      [&](int i, std::uint32_t at) { words[i] = load_payload(ctx_, from, at); });
        for_each_word(first, stride, from.bytes, [&](int i, std::uint32_t at) {
          put_word(channel_, window + packet_offset(channel_, Phase::kScatter, self_.rank, at), words[i]);
        });
      });
    });
  }

  [[nodiscard]] TUTTI_DEVICE bool exchange() { return exchange_greetings(channel_); }

  [[nodiscard]] static TUTTI_DEVICE bool false_start() { return false; }

  TUTTI_DEVICE void combine(const Combine& combine) {
    const bool contributes = combine.sources.contain(self_.rank);
    with_math<Ctx>(channel_.work.arithmetic, [&](auto math) {
      const std::uint32_t stride = ctx_.lanes() * kPayloadBytes;
      TUTTI_NO_UNROLL
      for (std::uint32_t at = ctx_.lane() * kPayloadBytes; at < combine.bytes; at += stride) {
        const std::uint64_t own = contributes ? load_payload(ctx_, {combine.own, combine.bytes}, at) : 0;
        const std::uint64_t result =
            fold_word(channel_, math, channel_.weights(channel_.round()), combine.sources, own, at);
        const std::uint32_t offset = packet_offset(channel_, Phase::kGather, self_.rank, at);
        TUTTI_NO_UNROLL
        for (int target = 0; target < combine.targets.count; ++target) {
          put_word(channel_, self_.windows[combine.targets.wrapped(target, self_.ranks())] + offset, result);
        }
        if (combine.out != nullptr) store_payload(ctx_, {combine.out, combine.bytes}, at, result);
      }
    });
  }

  template <class SpanFor>
  TUTTI_DEVICE void receive(Phase phase, SpanFor span_for) {
    for_each_peer(ctx_, self_, [&](int peer, Crew crew) {
      const Sink to = span_for(peer);
      for_each_batch(crew, to.bytes, [&](std::uint32_t first, std::uint32_t stride) {
        const Words words = take_words(channel_, [&](int i) {
          const std::uint32_t at = first + i * stride;
          return Awaited{peer, packet_offset(channel_, phase, peer, at < to.bytes ? at : first)};
        });
        for_each_word(first, stride, to.bytes,
                      [&](int i, std::uint32_t at) { store_payload(ctx_, to, at, words[i]); });
      });
    });
  }

  [[nodiscard]] TUTTI_DEVICE bool finish() { return channel_.advance(); }

  TUTTI_DEVICE void keep(std::byte* to, Source from) {
    copy<Place::kCaller, Place::kCaller, 2>(ctx_, whole_block(ctx_), to, from);
  }

 private:
  /// A lane's words come in batches of kPacketDepth, `stride` bytes apart.
  template <class Body>
  static TUTTI_DEVICE void for_each_batch(Crew crew, std::uint32_t bytes, Body body) {
    const std::uint32_t stride = crew.lanes * kPayloadBytes;
    TUTTI_NO_UNROLL
    for (std::uint32_t first = crew.lane * kPayloadBytes; first < bytes; first += kPacketDepth * stride) {
      body(first, stride);
    }
  }

  template <class Body>
  static TUTTI_DEVICE void for_each_word(std::uint32_t first, std::uint32_t stride, std::uint32_t bytes,
                                         Body body) {
    TUTTI_UNROLL
    for (int i = 0; i < kPacketDepth; ++i) {
      if (first + i * stride >= bytes) break;
      body(i, first + i * stride);
    }
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const Endpoint& self_;
};

}  // namespace tutti
