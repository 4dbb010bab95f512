// The bulk protocol: plain wide stores into peers' slots, then a fence and a greeting as the signal.
// Every byte on the link is payload; each round costs a fence and two barriers.
//
// A wire offers send(), exchange(), combine(), receive() and finish(). Here exchange() ends the round,
// so what combine() and receive() read was sent before the last exchange().
//
// A CPU pays dearly to write a line that another core has read, and little for one that it has just read
// itself. So there two ranks swap their slots in every round: each answers in the slot that the other filled.
// That is safe as long as a round reads what arrived in a phase before it writes for that phase.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/channel.hpp"
#include "device/reduce_copy.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx, int kDepth = kCopyDepth>
class BulkWire {
 public:
  /// On a CPU, its data may lie at an `offset` in each slot.
  TUTTI_DEVICE explicit BulkWire(Channel<Ctx>& channel, std::uint32_t offset = 0)
      : channel_(channel), ctx_(channel.ctx), self_(channel.self), offset_(offset) {}

  /// Pushes each peer its part.
  TUTTI_DEVICE void send(const Sources& parts) {
    for_each_rank(ctx_, self_, peers_among(parts.ranks, self_), [&](int peer, Crew crew) TUTTI_INLINE {
      copy<Place::kWindow, Place::kCaller, kDepth>(ctx_, reversed<Ctx>(crew), outbox(Phase::kScatter, peer),
                                                   parts.of(peer));
    });
  }

  /// Where data for `peer` goes in the round in progress.
  [[nodiscard]] TUTTI_DEVICE std::byte* outbox(Phase phase, int peer) const {
    const std::uint32_t round = channel_.round();
    return swapped(round) ? channel_.window + slot(round, phase, peer)
                          : self_.windows[peer] + slot(round, phase, self_.rank);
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

  /// `combine` over what the peers have scattered.
  [[nodiscard]] TUTTI_DEVICE Fold resolve(const Combine& combine) const {
    const std::uint32_t round = channel_.round();
    const std::uint32_t arrived = round - 1;
    return {.combine = combine,
            .arithmetic = channel_.work.arithmetic,
            .weights = channel_.weights(arrived),
            .own_index = self_.rank,
            .slots = channel_.window + slot(arrived, Phase::kScatter, 0),
            .pitch = self_.geometry.slots().bulk,
            .inboxes = channel_.inboxes(),
            .inputs = swapped(arrived) ? self_.windows : nullptr,
            .input_offset = slot(arrived, Phase::kScatter, self_.rank),
            .outputs = self_.windows,
            .target_offset = slot(round, Phase::kGather, self_.rank),
            .outboxes = swapped(round) ? channel_.window + slot(round, Phase::kGather, 0) : nullptr};
  }

  TUTTI_DEVICE void combine(const Combine& combine) {
    fold_bulk(ctx_, self_, resolve(combine),
              channel_.window + slot(channel_.round() - 1, Phase::kScatter, self_.rank));
  }

  /// Copies what each peer sent in `phase` to its part. This rank's part comes from `own`, if that is set.
  TUTTI_DEVICE void receive(Phase phase, const Sinks& parts, const std::byte* own = nullptr) {
    Ranks sources = peers_among(parts.ranks, self_);
    if (own != nullptr && own != parts.start_of(self_.rank)) ++sources.count;  // it is the next
    for_each_rank(ctx_, self_, sources, [&](int source, Crew crew) TUTTI_INLINE {
      const Sink to = parts.of(source);
      copy<Place::kCaller, Place::kCaller, kDepth>(
          ctx_, crew, to.data, {source == self_.rank ? own : inbox(phase, source), to.bytes});
    });
  }

  /// Nothing is left to do: the next exchange() begins with a barrier.
  [[nodiscard]] static TUTTI_DEVICE bool finish() { return true; }

 private:
  /// Whether data waits in its sender's window.
  static constexpr bool swapped(std::uint32_t round) { return Ctx::kSerial && round % 2 == 1; }

  /// Where the data lies that `peer` sent before the last exchange().
  [[nodiscard]] TUTTI_DEVICE const std::byte* inbox(Phase phase, int peer) const {
    const std::uint32_t arrived = channel_.round() - 1;
    return swapped(arrived) ? self_.windows[peer] + slot(arrived, phase, self_.rank)
                            : channel_.inbox(peer, slot(arrived, phase, peer));
  }

  [[nodiscard]] TUTTI_DEVICE std::uint32_t slot(std::uint32_t round, Phase phase, int source) const {
    if (Ctx::kSerial) return self_.geometry.bulk_slot(ctx_.block(), 0, phase, source) + offset_;
    return self_.geometry.bulk_slot(ctx_.block(), round, phase, source);
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const Endpoint& self_;
  std::uint32_t offset_;
};

}  // namespace tutti
