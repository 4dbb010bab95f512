// The bulk protocol: plain wide stores into peers' slots, then a fence and a greeting as the signal.
// Every byte on the link is payload; each round costs a fence and two barriers.
//
// A wire offers send(), exchange(), combine(), receive() and finish(). Here exchange() ends the round,
// so what combine() and receive() read was sent before the last exchange().
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/channel.hpp"
#include "device/fold.hpp"

namespace tutti {

template <Context Ctx>
class BulkWire {
 public:
  /// On a CPU, its data may lie at an `offset` in each slot.
  TUTTI_DEVICE explicit BulkWire(Channel<Ctx>& channel, std::uint32_t offset = 0)
      : channel_(channel), ctx_(channel.ctx), self_(channel.self), offset_(offset) {}

  /// Pushes `span_for(peer)`, a Source, to each peer.
  template <class SpanFor>
  TUTTI_DEVICE void send(SpanFor span_for) {
    const std::uint32_t offset = slot(channel_.round(), Phase::kScatter, self_.rank);
    for_each_peer(ctx_, self_, [&](int peer, Crew crew) {
      copy<Place::kWindow, Place::kCaller>(ctx_, crew, self_.windows[peer] + offset, span_for(peer));
    });
  }

  /// Publishes what this block has pushed and waits until every peer has done so. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool exchange() {
    ctx_.flush();
    channel_.template greet<true>();
    channel_.template hear<true>();
    return channel_.advance();
  }

  /// After an exchange(): some ranks offered zero copy and sent no data, so the round must be made again.
  [[nodiscard]] TUTTI_DEVICE bool false_start() { return channel_.false_start(); }

  TUTTI_DEVICE void combine(const Combine& combine) {
    const Arithmetic arithmetic = channel_.work.arithmetic;
    const std::uint32_t arrived = channel_.round() - 1;
    fold_bulk(ctx_, self_,
              Fold{.combine = combine,
                   .arithmetic = arithmetic,
                   .weights = channel_.weights(arrived),
                   .own_index = self_.rank,
                   .slots = channel_.window + slot(arrived, Phase::kScatter, 0),
                   .pitch = self_.geometry.slots().bulk,
                   .outputs = self_.windows,
                   .target_offset = slot(channel_.round(), Phase::kGather, self_.rank)},
              channel_.window + slot(arrived, Phase::kScatter, self_.rank));
  }

  /// Copies what each peer sent in `phase` to `span_for(peer)`, a Sink.
  template <class SpanFor>
  TUTTI_DEVICE void receive(Phase phase, SpanFor span_for) {
    for_each_peer(ctx_, self_, [&](int peer, Crew crew) {
      const Sink to = span_for(peer);
      const Source from{channel_.window + slot(channel_.round() - 1, phase, peer), to.bytes};
      copy<Place::kCaller, Place::kWindow>(ctx_, crew, to.data, from);
    });
  }

  /// Nothing is left to do: the next exchange() begins with a barrier.
  [[nodiscard]] static TUTTI_DEVICE bool finish() { return true; }

  /// Copies within the rank.
  TUTTI_DEVICE void keep(std::byte* to, Source from) {
    copy<Place::kCaller, Place::kCaller>(ctx_, whole_block(ctx_), to, from);
  }

 private:
  [[nodiscard]] TUTTI_DEVICE std::uint32_t slot(std::uint32_t round, Phase phase, int source) const {
    return self_.geometry.bulk_slot(ctx_.block(), round, phase, source) + (Ctx::kSerial ? offset_ : 0);
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const Endpoint& self_;
  std::uint32_t offset_;
};

}  // namespace tutti
