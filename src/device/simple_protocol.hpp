// The Simple protocol: plain wide stores into peers' slots, then a fence, then the round header as the flag.
// Every byte on the link is payload; each round costs a fence and two barriers.
//
// A protocol has send(), sync_round(), reduce(), receive() and finish(). Here sync_round() ends the round, so
// reduce() and receive() read what was sent before the last sync_round().
//
// On a CPU, writing a cache line that another core has read is slow, and writing one that this core has just
// read is fast. So on CPUs each pair of ranks swaps its two slots in every round, and only set 0 is used. A
// rank writes to the slot that it has just read, so it must finish reading a slot before it writes it.
//
// With Work::shares_slots, all staging is in host memory, where any rank reads any buffer at the same cost.
// Data that all peers need is then written once, to the sender's slot in its own buffer, and read there.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/channel.hpp"
#include "device/load_hints.hpp"
#include "device/reduce_copy.hpp"
#include "support/portable.hpp"

namespace tutti {

/// `kDepth` is the number of loads that a thread has in flight.
template <Context Ctx, int kDepth = kCopyDepth>
class SimpleProtocol {
 public:
  /// On a CPU, the data may start at `offset` within each slot.
  TUTTI_DEVICE explicit SimpleProtocol(Channel<Ctx>& channel, std::uint32_t offset = 0)
      : channel_(channel), ctx_(channel.ctx), comm_(channel.comm), offset_(offset) {}

  /// Writes each peer's span into this rank's input slot on that peer.
  TUTTI_DEVICE void send(const SourceParts& parts) {
    const Ranks peers = peers_among(parts.ranks, comm_);
    for_each_rank(ctx_, comm_, parts.pitch == 0 ? staging_owners(peers) : peers,
                  [&](int peer, ThreadGroup group) TUTTI_INLINE {
                    copy<CacheHint::kCached, CacheHint::kStreaming, kDepth>(
                        ctx_, with_warps_reversed<Ctx>(group), outbox(SlotKind::kInput, peer),
                        parts.of(peer));
                  });
  }

  /// Where data for `peer` goes in the round in progress.
  [[nodiscard]] TUTTI_DEVICE std::byte* outbox(SlotKind slot_kind, int peer) const {
    const std::uint32_t round = channel_.round();
    return swapped(round) ? channel_.staging + slot(round, slot_kind, peer)
                          : comm_.staging[peer] + slot(round, slot_kind, comm_.rank);
  }

  /// The address of the data that `peer` sent before the last sync_round().
  [[nodiscard]] TUTTI_DEVICE const std::byte* inbox(SlotKind slot_kind, int peer) const {
    const std::uint32_t previous_round = channel_.round() - 1;
    return swapped(previous_round) ? comm_.staging[peer] + slot(previous_round, slot_kind, comm_.rank)
                                   : channel_.inbox(peer, slot(previous_round, slot_kind, peer));
  }

  /// Publishes what this block has sent and waits until every peer has done so. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool sync_round() {
    ctx_.drain_and_barrier();
    channel_.template send_header<MemoryOrder::kRelease>();
    channel_.template wait_for_headers<MemoryOrder::kAcquire>();
    return channel_.advance();
  }

  /// After sync_round(): true if some ranks offered zero copy and sent no data, so the round must be redone.
  [[nodiscard]] TUTTI_DEVICE bool must_restart() { return channel_.peers_disagreed_at_start(); }

  /// Resolves `spec` to addresses. Its sources are the input slots of the previous round.
  [[nodiscard]] TUTTI_DEVICE ReduceCopyArgs resolve(const ReduceSpec& spec) const {
    const std::uint32_t round = channel_.round();
    const std::uint32_t previous_round = round - 1;
    return {.spec = spec,
            .arithmetic = channel_.work.arithmetic,
            .weights = channel_.weights(previous_round),
            .own_index = comm_.rank,
            .slots = channel_.staging + slot(previous_round, SlotKind::kInput, 0),
            .pitch = comm_.layout.simple_pitch(),
            .inboxes = channel_.inboxes(),
            .inputs = swapped(previous_round) ? comm_.staging : nullptr,
            .input_offset = slot(previous_round, SlotKind::kInput, comm_.rank),
            .outputs = as_constant(comm_.staging),
            .target_offset = slot(round, SlotKind::kResult, comm_.rank),
            .outboxes = swapped(round) ? channel_.staging + slot(round, SlotKind::kResult, 0) : nullptr};
  }

  TUTTI_DEVICE void reduce(ReduceSpec spec) {
    spec.targets = staging_owners(spec.targets);
    reduce_copy(ctx_, comm_, resolve(spec),
                channel_.staging + slot(channel_.round() - 1, SlotKind::kInput, comm_.rank));
  }

  /// Copies what each peer sent in its `slot_kind` slot to its span. This rank's span comes from `own`, if
  /// that is set.
  TUTTI_DEVICE void receive(SlotKind slot_kind, const SinkParts& parts, const std::byte* own = nullptr) {
    Ranks sources = peers_among(parts.ranks, comm_);
    if (own != nullptr && own != parts.start_of(comm_.rank)) ++sources.count;  // this rank comes next
    for_each_rank(ctx_, comm_, sources, [&](int source, ThreadGroup group) TUTTI_INLINE {
      const Sink to = parts.of(source);
      const std::byte* from = shares_slots()
                                  ? comm_.staging[source] + slot(channel_.round() - 1, slot_kind, source)
                                  : inbox(slot_kind, source);
      copy<CacheHint::kStreaming, CacheHint::kStreaming, kDepth>(
          ctx_, group, to.data, {source == comm_.rank ? own : from, to.bytes});
    });
  }

  /// Nothing is left to do: the next sync_round() begins with a barrier.
  [[nodiscard]] static TUTTI_DEVICE bool finish() { return true; }

 private:
  [[nodiscard]] TUTTI_DEVICE bool shares_slots() const {
    return !Ctx::kSingleThread && channel_.work.shares_slots;
  }

  /// The ranks in whose staging buffers to put data that all of `peers` need.
  [[nodiscard]] TUTTI_DEVICE Ranks staging_owners(Ranks peers) const {
    return shares_slots() ? Ranks{comm_.rank, 1} : peers;
  }

  /// Whether the data of `round` is in the sender's staging buffer rather than the receiver's.
  static constexpr bool swapped(std::uint32_t round) { return Ctx::kSingleThread && round % 2 == 1; }

  /// An offset in a staging buffer.
  [[nodiscard]] TUTTI_DEVICE std::uint32_t slot(std::uint32_t round, SlotKind slot_kind, int source) const {
    if (Ctx::kSingleThread) return comm_.layout.simple_slot(ctx_.block(), 0, slot_kind, source) + offset_;
    return comm_.layout.simple_slot(ctx_.block(), round, slot_kind, source);
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  std::uint32_t offset_;
};

}  // namespace tutti
