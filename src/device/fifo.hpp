// A FIFO of pieces from one rank to another on one channel. Unlike a round, it involves no third rank.
//
// Piece n uses slot n % depth on lap n / depth. Each slot has a ready flag and a credit, both initially 0:
//   sender:    waits for credit == lap (has_room), fills the slot, sets ready flag = lap + 1 (post);
//   receiver:  waits for ready flag == lap + 1 (has_piece), reads the slot, sets credit = lap + 1 (credit).
//
// So a slot is safe to reuse: the sender cannot refill it until the receiver has read the previous lap's
// piece. Flags and credits are rewritten on every lap, so pieces may move out of order and the 32-bit values
// may wrap. Nothing here blocks or fences. Callers add the fences, and poll through a Waiter, which raises
// the timeout (device/waiter.hpp).
//
// Between hosts the sender fills a slot in its own memory, and ready flags and credits become requests to the
// local proxy. The peer's proxy fills the peer's slot and sets its ready flag. So a kernel polls the same
// flags on every transport.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
TUTTI_DEVICE void store_line(Ctx& ctx, LlLine& to, std::uint64_t payload, std::uint32_t flag) {
  ctx.store_line(reinterpret_cast<std::byte*>(&to), LlLine::of(payload, flag));
}

/// Whether the line has `flag`, without which `payload` is stale.
template <Context Ctx>
TUTTI_DEVICE bool load_line(Ctx& ctx, const LlLine& from, std::uint64_t& payload, std::uint32_t flag) {
  const LlLine line = ctx.load_line(reinterpret_cast<const std::byte*>(&from));
  payload = line.payload();
  return line.has_flag(flag);
}

template <Context Ctx>
TUTTI_DEVICE void post_to_proxy(Ctx& ctx, const DeviceComm& comm, ProxyRequest request,
                                std::uint64_t bytes = 0, PieceHeader piece_header = {}) {
  ProxyFifo& proxy_fifo = comm.proxy_fifos[request.channel];
  const std::uint64_t number = ctx.increment(&proxy_fifo.posted);
  const auto flag = static_cast<std::uint32_t>(number / proxy_fifo.capacity + 1);
  ReadyFlag& entry = proxy_fifo.entries[number & (proxy_fifo.capacity - 1)];
  store_line(ctx, entry.tag, piece_header.tag, flag);
  store_line(ctx, entry.call, piece_header.call, flag);
  store_line(ctx, entry.weight, piece_header.weight, flag);
  store_line(ctx, entry.request, bytes << 32 | request.packed(), flag);
}

/// Whether the proxy FIFO of channel 0 has room for a ProxyRequest of type kSignal or kQuery.
template <Context Ctx>
TUTTI_DEVICE bool has_room_for_signal(Ctx& ctx, const DeviceComm& comm) {
  const ProxyFifo& proxy_fifo = comm.proxy_fifos[0];
  const std::uint64_t taken = ctx.load_word(proxy_fifo.taken);
  return ctx.load_word(&proxy_fifo.posted) - taken < ProxyFifo::kMaxSignalsAndQueries;
}

/// The slot and flags of one piece in a FIFO, for the sender or the receiver.
template <Context Ctx, Traffic kTraffic>
class FifoSlot {
 public:
  TUTTI_DEVICE FifoSlot(Ctx& ctx, const DeviceComm& comm, int peer, std::uint64_t piece)
      : FifoSlot(ctx, comm, comm.fifo_ends[comm.fifo_index(kTraffic, peer)], peer, piece) {}

  /// For a caller that already has the peer's FifoEnd.
  TUTTI_DEVICE FifoSlot(Ctx& ctx, const DeviceComm& comm, const FifoEnd& end, int peer, std::uint64_t piece)
      : ctx_(ctx),
        comm_(comm),
        end_(end),
        peer_(peer),
        slot_(static_cast<std::uint32_t>(goes_through_proxy() ? piece % kNetFifoDepth : piece % kFifoDepth)),
        lap_(static_cast<std::uint32_t>(goes_through_proxy() ? piece / kNetFifoDepth : piece / kFifoDepth)) {}

  /// has_room() or has_piece() as a single load, so that sending and receiving threads do not diverge.
  [[nodiscard]] TUTTI_DEVICE bool can_move(bool sending, std::uint64_t& tag) const {
    static_assert(kTraffic == Traffic::kMessages);
    const FifoControl& own = end_.local_control(ctx_.block());
    return load_line(ctx_, *(sending ? &own.credits[slot_] : &own.ready_flags[slot_].tag), tag,
                     lap_ + (sending ? 0 : 1));
  }

  // The sender's end.

  [[nodiscard]] TUTTI_DEVICE bool has_room() const {
    std::uint64_t ignored = 0;
    return load_line(ctx_, end_.local_control(ctx_.block()).credits[slot_], ignored, lap_);
  }
  /// The slot to fill.
  [[nodiscard]] TUTTI_DEVICE std::byte* outbox() const { return slot_in(end_.outbox); }
  TUTTI_DEVICE void post(PieceHeader piece_header, std::uint32_t bytes) const {
    if (goes_through_proxy())
      return post_to_proxy(ctx_, comm_, request(ProxyRequest::Type::kPiece), bytes, piece_header);
    ReadyFlag& ready_flag = end_.remote_control(ctx_.block()).ready_flags[slot_];
    store_line(ctx_, ready_flag.tag, piece_header.tag, lap_ + 1);
    if constexpr (kTraffic == Traffic::kCollectives) {
      store_line(ctx_, ready_flag.call, piece_header.call, lap_ + 1);
      store_line(ctx_, ready_flag.weight, piece_header.weight, lap_ + 1);
    }
  }

  // The receiver's end.

  [[nodiscard]] TUTTI_DEVICE bool has_piece(PieceHeader& piece_header) const {
    const ReadyFlag& ready_flag = end_.local_control(ctx_.block()).ready_flags[slot_];
    const bool has_tag = load_line(ctx_, ready_flag.tag, piece_header.tag, lap_ + 1);
    const bool has_call = load_line(ctx_, ready_flag.call, piece_header.call, lap_ + 1);
    const bool has_weight = load_line(ctx_, ready_flag.weight, piece_header.weight, lap_ + 1);
    return has_tag && has_call && has_weight;
  }
  /// The slot to read.
  [[nodiscard]] TUTTI_DEVICE std::byte* inbox() const { return slot_in(end_.inbox); }
  TUTTI_DEVICE void credit() const {
    if (goes_through_proxy()) return post_to_proxy(ctx_, comm_, request(ProxyRequest::Type::kCredit));
    store_line(ctx_, end_.remote_control(ctx_.block()).credits[slot_], 0, lap_ + 1);
  }

 private:
  [[nodiscard]] TUTTI_DEVICE bool goes_through_proxy() const { return end_.remote == nullptr; }
  [[nodiscard]] TUTTI_DEVICE std::byte* slot_in(std::byte* slots) const {
    return slots + std::size_t{ctx_.block()} * end_.channel_pitch + std::size_t{slot_} * end_.slot_pitch;
  }
  [[nodiscard]] TUTTI_DEVICE ProxyRequest request(ProxyRequest::Type type) const {
    return {type, peer_, kTraffic, ctx_.block(), slot_};
  }

  Ctx& ctx_;
  const DeviceComm& comm_;
  const FifoEnd& end_;
  int peer_;
  std::uint32_t slot_;
  std::uint32_t lap_;  ///< how often the slot has been used before
};

}  // namespace tutti
