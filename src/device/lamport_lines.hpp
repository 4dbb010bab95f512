// Writes Lamport lines into peers' slots, and polls for them in this rank's slots.
//
// A Lamport line is 16 bytes of payload and has no flag. A slot is all zeros until it is written, so an
// 8-byte word has arrived once it is not zero. The receiver clears each line that it has read.
//
// Words travel XORed with kLamportSentinel, so that only a word equal to the sentinel looks absent. A thread
// that has sent one follows its lines with a fence and an escape flag for each, which says that the line is
// complete. The receiver looks at escape flags only after a long wait. So any data arrives unchanged.
//
// A rank's clearing of round r must be visible before its header of round r + 1, after which peers may write
// those slots again (device/channel.hpp). A release ensures that. In the GPU's own memory, so does the end
// of the kernel.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "device/ll_lines.hpp"
#include "device/load_hints.hpp"
#include "support/portable.hpp"

namespace tutti {

/// In half, bfloat16 and float these are NaNs with payloads that no arithmetic produces.
inline constexpr std::uint64_t kLamportSentinel = 0xffd37ff5'7fb9ffa6;

/// It is accessed like an LlLine, but both halves are payload.
using LamportLine = LlLine;
inline constexpr std::uint32_t kLamportLineBytes = sizeof(LamportLine);

/// The place of a line in a round: the peer that it goes to or comes from, and its distance from the offset
/// of its batch. A constant distance costs no instruction.
struct LinePlace {
  bool exists = false;  ///< if not, the line is skipped; `peer` must still be a rank
  int peer = 0;
  std::uint32_t distance = 0;
};

/// Calls `body(i)` for each i below kCount. The loop is unrolled, so that i can index registers.
template <int kCount, class Body>
TUTTI_DEVICE void for_each_line(Body body) {
  TUTTI_UNROLL
  for (int i = 0; i < kCount; ++i) body(i);
}

/// Loads the line at offset `at` + `distance` of `span`, which may be unaligned or end within the line.
template <Context Ctx>
TUTTI_DEVICE LamportLine load_user_line(Ctx& ctx, Source span, std::uint32_t at, std::uint32_t distance = 0) {
  if constexpr (kSpecialized<Ctx>) {
    return std::bit_cast<LamportLine>(
        ctx.template load<CacheHint::kCached, typename Ctx::Pack>(span.data + at + distance));
  } else {
    const std::uint32_t high = at + distance + kLlWordBytes;
    return {load_payload(ctx, span, at + distance), high < span.bytes ? load_payload(ctx, span, high) : 0};
  }
}

template <Context Ctx>
TUTTI_DEVICE void store_user_line(Ctx& ctx, Sink span, std::uint32_t at, LamportLine line,
                                  std::uint32_t distance = 0) {
  if constexpr (kSpecialized<Ctx>) {
    ctx.template store<CacheHint::kCached>(span.data + at + distance,
                                           std::bit_cast<typename Ctx::Pack>(line));
  } else {
    const std::uint32_t high = at + distance + kLlWordBytes;
    store_payload(ctx, span, at + distance, line.low);
    if (high < span.bytes) store_payload(ctx, span, high, line.high);
  }
}

/// Moves batches of lines in the round in progress. A batch is at offset `at` of its slots, and
/// `place_of(i)` returns the LinePlace of its line i.
template <Context Ctx>
class LamportLines {
 public:
  TUTTI_DEVICE explicit LamportLines(Channel<Ctx>& channel)
      : channel_(channel), ctx_(channel.ctx), comm_(channel.comm) {}

  /// A failed thread sends nothing.
  template <std::size_t kCount, class PlaceOf>
  TUTTI_DEVICE void send(SlotKind slot_kind, std::uint32_t at, const std::array<LamportLine, kCount>& lines,
                         PlaceOf place_of) {
    std::array<std::byte*, kCount> staging;
    for_each_line<kCount>([&](int i) TUTTI_INLINE { staging[i] = comm_.staging[place_of(i).peer]; });
    wait_for_loads(staging);
    bool has_sentinel = false;
    for_each_line<kCount>([&](int i) TUTTI_INLINE {
      const LinePlace place = place_of(i);
      const LamportLine line = xor_sentinel(lines[i]);
      ctx_.store_line_if(place.exists && !channel_.waiter.failed(),
                         staging[i] + offset(slot_kind, comm_.rank, at) + place.distance, line);
      has_sentinel |= !has_arrived(line);
    });
    if (has_sentinel && !channel_.waiter.failed()) [[unlikely]]
      send_escape_flags(kCount, slot_kind, at, place_of);
  }

  /// Waits for the lines and clears them in staging. Entries of `lines` without a place stay as they are.
  template <std::size_t kCount, class PlaceOf>
  TUTTI_DEVICE void receive(SlotKind slot_kind, std::uint32_t at, std::array<LamportLine, kCount>& lines,
                            PlaceOf place_of) {
    std::array<bool, kCount> exists;
    std::array<std::byte*, kCount> addresses;
    std::array<LamportLine, kCount> polled;
    for_each_line<kCount>([&](int i) TUTTI_INLINE {
      const LinePlace place = place_of(i);
      exists[i] = place.exists;
      addresses[i] = inbox(slot_kind, at, place);
      polled[i] = {1, 1};  // a skipped line counts as arrived
    });
    bool is_last_poll = channel_.waiter.failed();
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1;; ++polls) {
      for_each_line<kCount>([&](int i)
                                TUTTI_INLINE { ctx_.load_line_if(exists[i], addresses[i], polled[i]); });
      bool all_arrived = true;
      for_each_line<kCount>([&](int i) TUTTI_INLINE { all_arrived &= has_arrived(polled[i]); });
      if (all_arrived || is_last_poll) break;
      if (ctx_.pause(polls)) [[unlikely]] {
        wait_with_checks(kCount, slot_kind, at, place_of);
        is_last_poll = true;
      }
    }
    for_each_line<kCount>([&](int i) TUTTI_INLINE {
      ctx_.store_line_if(exists[i], addresses[i], {});
      if (exists[i]) lines[i] = xor_sentinel(polled[i]);
    });
  }

  /// Exchanges the round's headers. All threads call it after the round's first send() and before any
  /// receive(). False on failure.
  [[nodiscard]] TUTTI_DEVICE bool sync_round() {
    if (!is_first_round_) [[unlikely]] {
      ctx_.drain_and_barrier();
      channel_.for_each_assigned_peer([&](int /*peer*/) TUTTI_INLINE { ctx_.release(); });
    }
    is_first_round_ = false;
    return exchange_headers(channel_);
  }

  /// Ends the round, at a block barrier. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool finish() {
    if (comm_.stages_on_host) ctx_.release();
    return channel_.advance();
  }

 private:
  static constexpr LamportLine xor_sentinel(LamportLine line) {
    return {line.low ^ kLamportSentinel, line.high ^ kLamportSentinel};
  }
  static constexpr bool has_arrived(LamportLine line) { return line.low != 0 && line.high != 0; }

  [[nodiscard]] TUTTI_DEVICE std::uint32_t offset(SlotKind slot_kind, int source, std::uint32_t at) const {
    return comm_.layout.lamport_slot(ctx_.block(), channel_.round(), slot_kind, source) + at;
  }
  [[nodiscard]] TUTTI_DEVICE std::byte* inbox(SlotKind slot_kind, std::uint32_t at, LinePlace place) const {
    return channel_.inbox(place.peer, offset(slot_kind, place.peer, at)) + place.distance;
  }

  /// An escape flag is half an LlLine, in the LL slot of the same round, kind and source.
  [[nodiscard]] TUTTI_DEVICE std::uint32_t escape_offset(SlotKind slot_kind, int source,
                                                         std::uint32_t at) const {
    return comm_.layout.ll_slot(ctx_.block(), channel_.round(), slot_kind, source) + at / 2;
  }
  [[nodiscard]] TUTTI_DEVICE std::uint64_t escape_flag() const { return LlLine::of(0, channel_.round()).low; }

  template <class PlaceOf>
  TUTTI_DEVICE void send_escape_flags(int count, SlotKind slot_kind, std::uint32_t at, PlaceOf place_of) {
    ctx_.release();  // pairs with the acquire in wait_with_checks()
    TUTTI_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const LinePlace place = place_of(i);
      if (!place.exists) continue;
      std::byte* flag = comm_.staging[place.peer] + escape_offset(slot_kind, comm_.rank, at + place.distance);
      ctx_.store_word(reinterpret_cast<std::uint64_t*>(flag), escape_flag());
    }
  }

  /// Waits for one line after another, with the timeout and the escape flags.
  template <class PlaceOf>
  TUTTI_DEVICE void wait_with_checks(int count, SlotKind slot_kind, std::uint32_t at, PlaceOf place_of) {
    TUTTI_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const LinePlace place = place_of(i);
      if (!place.exists) continue;
      const auto* flag = reinterpret_cast<const std::uint64_t*>(
          channel_.inbox(place.peer, escape_offset(slot_kind, place.peer, at + place.distance)));
      channel_.waiter.wait_for_data(
          [&]() TUTTI_INLINE {
            return has_arrived(ctx_.load_line(inbox(slot_kind, at, place))) ||
                   ctx_.load_word(flag) == escape_flag();
          },
          [&] { return place.peer; });
    }
    ctx_.acquire();
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  bool is_first_round_ = true;  ///< of this kernel
};

}  // namespace tutti
