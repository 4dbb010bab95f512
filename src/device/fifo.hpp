// A pipe: a queue of pieces from one rank to another on one channel, which involves no third rank.
//
// Piece n uses slot n % depth on lap n / depth. The sender fills the slot and marks it with the lap; the
// receiver empties it and returns the lap as a credit. Marks and credits are per slot and rewritten on every
// lap, so pieces need not move in order and the 32-bit flags may wrap.
//
// Between hosts the sender's slots are its own, and its marks and credits go to its proxy. The peer's proxy
// fills the peer's slot and marks it. So a kernel reads the same things whatever lies between.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
TUTTI_DEVICE void store_packets(Ctx& ctx, Packets& to, std::uint64_t payload, std::uint32_t flag) {
  ctx.store_packets(reinterpret_cast<std::byte*>(&to), Packets::of(payload, flag));
}

template <Context Ctx>
TUTTI_DEVICE bool load_packets(Ctx& ctx, const Packets& from, std::uint64_t& payload, std::uint32_t flag) {
  const Packets packets = ctx.load_packets(reinterpret_cast<const std::byte*>(&from));
  payload = packets.payload();
  return packets.carry(flag);
}

template <Context Ctx>
TUTTI_DEVICE void tell_proxy(Ctx& ctx, const Endpoint& self, Notice notice, std::uint64_t bytes = 0,
                             Stamp stamp = {}) {
  Mailbox& mailbox = self.mailboxes[notice.channel];
  const std::uint64_t number = ctx.increment(&mailbox.posted);
  const auto flag = static_cast<std::uint32_t>(number / mailbox.capacity + 1);
  Mark& entry = mailbox.entries[number & (mailbox.capacity - 1)];
  store_packets(ctx, entry.label, stamp.label, flag);
  store_packets(ctx, entry.call, stamp.call, flag);
  store_packets(ctx, entry.weight, stamp.weight, flag);
  store_packets(ctx, entry.notice, bytes << 32 | notice.packed(), flag);
}

/// Whether the mailbox of channel 0 has room for a signal or a query.
template <Context Ctx>
TUTTI_DEVICE bool has_room_for_signal(Ctx& ctx, const Endpoint& self) {
  const Mailbox& mailbox = self.mailboxes[0];
  const std::uint64_t taken = ctx.load_word(mailbox.taken);
  return ctx.load_word(&mailbox.posted) - taken < Mailbox::kSignals;
}

/// One piece's passage through a pipe, seen from either end.
template <Context Ctx, Traffic kTraffic>
class PipeStep {
 public:
  TUTTI_DEVICE PipeStep(Ctx& ctx, const Endpoint& self, int peer, std::uint64_t piece)
      : PipeStep(ctx, self, self.ends[self.pipe_index(kTraffic, peer)], peer, piece) {}

  /// For a caller that has a copy of the peer's `end` at hand.
  TUTTI_DEVICE PipeStep(Ctx& ctx, const Endpoint& self, const PipeEnd& end, int peer, std::uint64_t piece)
      : ctx_(ctx),
        self_(self),
        end_(end),
        peer_(peer),
        slot_(static_cast<std::uint32_t>(is_relayed() ? piece % kRelayDepth : piece % kPipeDepth)),
        lap_(static_cast<std::uint32_t>(is_relayed() ? piece / kRelayDepth : piece / kPipeDepth)) {}

  /// has_room() or has_arrived(), by one load: the lanes of a wave need not take turns.
  [[nodiscard]] TUTTI_DEVICE bool can_move(bool sending, std::uint64_t& label) const {
    static_assert(kTraffic == Traffic::kMessages);
    const PipeControl& own = end_.local_control(ctx_.block());
    return load_packets(ctx_, *(sending ? &own.credits[slot_] : &own.marks[slot_].label), label,
                        lap_ + (sending ? 0 : 1));
  }

  // The sender's end.

  [[nodiscard]] TUTTI_DEVICE bool has_room() const {
    std::uint64_t ignored = 0;
    return load_packets(ctx_, end_.local_control(ctx_.block()).credits[slot_], ignored, lap_);
  }
  [[nodiscard]] TUTTI_DEVICE std::byte* outbox() const { return slot_in(end_.outbox); }
  TUTTI_DEVICE void mark(Stamp stamp, std::uint32_t bytes) const {
    if (is_relayed()) return tell_proxy(ctx_, self_, notice(Notice::Sort::kPiece), bytes, stamp);
    Mark& mark = end_.remote_control(ctx_.block()).marks[slot_];
    store_packets(ctx_, mark.label, stamp.label, lap_ + 1);
    if constexpr (kTraffic == Traffic::kCollectives) {
      store_packets(ctx_, mark.call, stamp.call, lap_ + 1);
      store_packets(ctx_, mark.weight, stamp.weight, lap_ + 1);
    }
  }

  // The receiver's end.

  [[nodiscard]] TUTTI_DEVICE bool has_arrived(Stamp& stamp) const {
    const Mark& mark = end_.local_control(ctx_.block()).marks[slot_];
    const bool labelled = load_packets(ctx_, mark.label, stamp.label, lap_ + 1);
    const bool numbered = load_packets(ctx_, mark.call, stamp.call, lap_ + 1);
    const bool weighted = load_packets(ctx_, mark.weight, stamp.weight, lap_ + 1);
    return labelled && numbered && weighted;
  }
  [[nodiscard]] TUTTI_DEVICE std::byte* inbox() const { return slot_in(end_.inbox); }
  TUTTI_DEVICE void credit() const {
    if (is_relayed()) return tell_proxy(ctx_, self_, notice(Notice::Sort::kCredit));
    store_packets(ctx_, end_.remote_control(ctx_.block()).credits[slot_], 0, lap_ + 1);
  }

 private:
  [[nodiscard]] TUTTI_DEVICE bool is_relayed() const { return end_.there == nullptr; }
  [[nodiscard]] TUTTI_DEVICE std::byte* slot_in(std::byte* box) const {
    return box + std::size_t{ctx_.block()} * end_.channel_pitch + std::size_t{slot_} * end_.slot_pitch;
  }
  [[nodiscard]] TUTTI_DEVICE Notice notice(Notice::Sort sort) const {
    return {sort, peer_, kTraffic, ctx_.block(), slot_};
  }

  Ctx& ctx_;
  const Endpoint& self_;
  const PipeEnd& end_;
  int peer_;
  std::uint32_t slot_;
  std::uint32_t lap_;
};

}  // namespace tutti
