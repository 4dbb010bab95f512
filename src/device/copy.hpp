// Untyped data movement. Every awkward address and length is dealt with here, so that the typed
// loops, which are instantiated many times, see only whole aligned packs.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/portable.hpp"
#include "device/context.hpp"
#include "device/endpoint.hpp"

namespace tutti {

template <class Byte>
struct BasicSpan {
  Byte* data = nullptr;
  std::uint32_t bytes = 0;
};
using Source = BasicSpan<const std::byte>;
using Sink = BasicSpan<std::byte>;

/// Lanes that work on one span together.
struct Crew {
  std::uint32_t lane;
  std::uint32_t lanes;
};

template <Context Ctx>
TUTTI_DEVICE Crew whole_block(Ctx& ctx) {
  return {ctx.lane(), ctx.lanes()};
}

/// Calls `body(peer, crew)` for each peer, with the block split so that all links are busy at once.
template <Context Ctx, class Body>
TUTTI_DEVICE void for_each_peer(Ctx& ctx, const Endpoint& self, Body body) {
  int shift = 0;  // log2 of the number of crews
  while ((1 << shift) < self.ranks() - 1 && (ctx.lanes() >> shift) > 1) ++shift;
  const std::uint32_t size = ctx.lanes() >> shift;
  const Crew crew{ctx.lane() & (size - 1), size};
  TUTTI_NO_UNROLL
  for (int step = 1 + static_cast<int>(ctx.lane() / size); step < self.ranks(); step += 1 << shift) {
    body(self.after(step), crew);
  }
}

TUTTI_DEVICE bool is_aligned(const std::byte* address, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

/// Up to eight bytes at any address, as the low end of a word.
TUTTI_DEVICE std::uint64_t load_bytes(const std::byte* from, std::uint32_t count) {
  std::uint64_t word = 0;
  TUTTI_NO_UNROLL
  for (std::uint32_t i = 0; i < count; ++i) word |= static_cast<std::uint64_t>(from[i]) << (8 * i);
  return word;
}

/// The payload of the packets at offset `at` of a span, which may be unaligned or end early.
template <Context Ctx>
TUTTI_DEVICE std::uint64_t load_payload(Ctx& ctx, Source span, std::uint32_t at) {
  const std::uint32_t left = span.bytes - at;
  if (left >= kPayloadBytes && is_aligned(span.data, kPayloadBytes)) {
    return ctx.template load<Place::kCaller, std::uint64_t>(span.data + at);
  }
  return load_bytes(span.data + at, left < kPayloadBytes ? left : kPayloadBytes);
}

template <Context Ctx>
TUTTI_DEVICE void store_payload(Ctx& ctx, Sink span, std::uint32_t at, std::uint64_t word) {
  const std::uint32_t left = span.bytes - at;
  if (left >= kPayloadBytes && is_aligned(span.data, kPayloadBytes)) {
    ctx.template store<Place::kCaller>(span.data + at, word);
    return;
  }
  TUTTI_NO_UNROLL
  for (std::uint32_t i = 0; i < left && i < kPayloadBytes; ++i) {
    span.data[at + i] = static_cast<std::byte>(word >> (8 * i));
  }
}

/// Copies the whole units between `begin` and `end`, kDepth loads ahead of the stores, and returns
/// where they end.
template <class Unit, int kDepth, Place kTo, Place kFrom, Context Ctx>
TUTTI_DEVICE std::uint32_t copy_units(Ctx& ctx, Crew crew, std::byte* to, const std::byte* from,
                                      std::uint32_t begin, std::uint32_t end) {
  constexpr std::uint32_t kSize = sizeof(Unit);
  end -= (end - begin) % kSize;
  const std::uint32_t stride = crew.lanes * kSize;
  TUTTI_NO_UNROLL
  for (std::uint32_t first = begin + crew.lane * kSize; first < end; first += kDepth * stride) {
    std::array<Unit, kDepth> units{};
    TUTTI_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      const std::uint32_t at = first + i * stride;
      if (at < end) units[i] = ctx.template load<kFrom, Unit>(from + at);
    }
    TUTTI_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      const std::uint32_t at = first + i * stride;
      if (at < end) ctx.template store<kTo>(to + at, units[i]);
    }
  }
  return end;
}

/// Copies in the widest units that both addresses allow. kDepth is how many loads a lane has in flight.
template <Place kTo, Place kFrom, int kDepth = 16, Context Ctx>
TUTTI_DEVICE void copy(Ctx& ctx, Crew crew, std::byte* to, Source from) {
  if constexpr (Ctx::kSerial) {
    if (from.bytes != 0) ctx.copy(to, from.data, from.bytes);
  } else {
    std::uint32_t done = 0;
    if (is_aligned(to, Ctx::kPackAlignment) && is_aligned(from.data, Ctx::kPackAlignment)) {
      done = copy_units<typename Ctx::Pack, kDepth, kTo, kFrom>(ctx, crew, to, from.data, 0, from.bytes);
    } else if (is_aligned(to, 4) && is_aligned(from.data, 4)) {
      done = copy_units<std::uint32_t, kDepth, kTo, kFrom>(ctx, crew, to, from.data, 0, from.bytes);
    }
    copy_units<std::uint8_t, kDepth, kTo, kFrom>(ctx, crew, to, from.data, done, from.bytes);
  }
}

}  // namespace tutti
