// Untyped data movement. Unaligned addresses and odd lengths are handled here, so that the typed loops, which
// are instantiated many times, see only whole aligned packs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "device/context.hpp"
#include "device/parts.hpp"
#include "layout/device_comm.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

inline constexpr int kCopyDepth = 16;  ///< loads that a thread has in flight

/// The threads that work on one span together: a whole number of warps.
struct ThreadGroup {
  std::uint32_t thread;
  std::uint32_t threads;
};

template <Context Ctx>
TUTTI_DEVICE ThreadGroup whole_block(Ctx& ctx) {
  return {ctx.thread(), ctx.threads()};
}

/// `group` with its warps reversed, so that a short span goes to warps that the previous step left idle.
template <Context Ctx>
TUTTI_DEVICE ThreadGroup with_warps_reversed(ThreadGroup group) {
  return {group.thread ^ (group.threads - Ctx::kWarpSize), group.threads};
}

/// `group` rotated to start at the first warp that a copy() of `bytes` bytes leaves idle.
template <Context Ctx>
TUTTI_DEVICE ThreadGroup after_busy_warps(ThreadGroup group, std::uint32_t bytes) {
  const std::uint32_t busy_warps = ceil_div(bytes, Ctx::kWarpSize * kCopyDepth * sizeof(typename Ctx::Pack));
  return {(group.thread - busy_warps * Ctx::kWarpSize) & (group.threads - 1), group.threads};
}

/// Calls `body(rank, group)` for each of `ranks`, which may wrap. The block is split into thread groups so
/// that all links are busy at once.
template <Context Ctx, class Body>
TUTTI_DEVICE void for_each_rank(Ctx& ctx, const DeviceComm& comm, Ranks ranks, Body body) {
  if (ranks.count == 0) return;
  const int wanted_log2 = Ctx::log2(2 * static_cast<std::uint32_t>(ranks.count) - 1);
  const int groups_log2 = min_of(wanted_log2, Ctx::log2(ctx.threads() / Ctx::kWarpSize));
  const std::uint32_t size = ctx.threads() >> groups_log2;
  TUTTI_NO_UNROLL
  for (auto i = static_cast<int>(ctx.thread() >> Ctx::log2(size)); i < ranks.count; i += 1 << groups_log2) {
    body(ranks.wrapped(i, comm.ranks()), ThreadGroup{ctx.thread() & (size - 1), size});
  }
}

/// How a thread group covers a span. Each warp takes a tile of kDepth units per thread. A thread's units are
/// a constant distance apart, so it computes one address for all of them.
template <Context Ctx, class Unit, int kDepth>
struct Tiling {
  static constexpr std::uint32_t kSize = sizeof(Unit);
  static constexpr std::uint32_t kPitch = Ctx::kWarpSize * kSize;

  /// first() is the offset of the thread's first unit, and stride() the distance to its next tile.
  static TUTTI_DEVICE std::uint32_t first(ThreadGroup group) {
    return group.thread / Ctx::kWarpSize * kDepth * kPitch + group.thread % Ctx::kWarpSize * kSize;
  }
  static TUTTI_DEVICE std::uint32_t stride(ThreadGroup group) { return group.threads * kDepth * kSize; }

  // `left` is the number of bytes from the thread's first unit to the end of the span. It must not be 0.
  template <CacheHint kFrom>
  static TUTTI_DEVICE std::array<Unit, kDepth> load(Ctx& ctx, const std::byte* from, std::uint32_t left) {
    std::array<Unit, kDepth> units{};
    TUTTI_UNROLL
    for (std::uint32_t i = 0; i < kDepth; ++i) {
      if (is_done(i, left)) break;
      if (i == 0 || i * kPitch < left)
        units[i] = ctx.template load<kFrom, Unit>(from + std::size_t{i} * kPitch);
    }
    return units;
  }
  template <CacheHint kTo>
  static TUTTI_DEVICE void store(Ctx& ctx, std::byte* to, std::uint32_t left,
                                 const std::array<Unit, kDepth>& units) {
    TUTTI_UNROLL
    for (std::uint32_t i = 0; i < kDepth; ++i) {
      if (is_done(i, left)) break;
      if (i == 0 || i * kPitch < left) ctx.template store<kTo>(to + std::size_t{i} * kPitch, units[i]);
    }
  }

 private:
  /// Lets a short span branch past the rest of a deep tile.
  static constexpr bool is_done(std::uint32_t i, std::uint32_t left) { return i == 4 && left <= i * kPitch; }
};

TUTTI_DEVICE bool is_aligned(const std::byte* address, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

/// Loads up to eight bytes from any address into the low end of a word.
TUTTI_DEVICE std::uint64_t load_bytes(const std::byte* from, std::uint32_t count) {
  std::uint64_t word = 0;
  TUTTI_NO_UNROLL
  for (std::uint32_t i = 0; i < count; ++i) word |= static_cast<std::uint64_t>(from[i]) << (8 * i);
  return word;
}

TUTTI_DEVICE void store_bytes(std::byte* to, std::uint32_t count, std::uint64_t word) {
  TUTTI_NO_UNROLL
  for (std::uint32_t i = 0; i < count; ++i) to[i] = static_cast<std::byte>(word >> (8 * i));
}

/// Loads one LL payload word from offset `at` of `span`, which may be unaligned or end within the word.
template <Context Ctx>
TUTTI_DEVICE std::uint64_t load_payload(Ctx& ctx, Source span, std::uint32_t at) {
  const std::uint32_t left = span.bytes - at;
  if (kSpecialized<Ctx> || (left >= kLlWordBytes && is_aligned(span.data, kLlWordBytes))) {
    return ctx.template load<CacheHint::kStreaming, std::uint64_t>(span.data + at);
  }
  if (left >= kLlWordBytes && is_aligned(span.data, 4)) {
    const std::uint64_t low = ctx.template load<CacheHint::kStreaming, std::uint32_t>(span.data + at);
    const std::uint64_t high = ctx.template load<CacheHint::kStreaming, std::uint32_t>(span.data + at + 4);
    return low | high << 32;
  }
  return load_bytes(span.data + at, min_of(left, kLlWordBytes));
}

template <Context Ctx>
TUTTI_DEVICE void store_payload(Ctx& ctx, Sink span, std::uint32_t at, std::uint64_t word) {
  const std::uint32_t left = span.bytes - at;
  if (kSpecialized<Ctx> || (left >= kLlWordBytes && is_aligned(span.data, kLlWordBytes))) {
    ctx.template store<CacheHint::kStreaming>(span.data + at, word);
  } else if (left >= kLlWordBytes && is_aligned(span.data, 4)) {
    ctx.template store<CacheHint::kStreaming>(span.data + at, static_cast<std::uint32_t>(word));
    ctx.template store<CacheHint::kStreaming>(span.data + at + 4, static_cast<std::uint32_t>(word >> 32));
  } else {
    store_bytes(span.data + at, min_of(left, kLlWordBytes), word);
  }
}

/// Copies the whole units between `begin` and `end`, and returns where they end.
template <class Unit, int kDepth, CacheHint kTo, CacheHint kFrom, Context Ctx>
TUTTI_DEVICE std::uint32_t copy_units(Ctx& ctx, ThreadGroup group, std::byte* to, const std::byte* from,
                                      std::uint32_t begin, std::uint32_t end) {
  using Tile = Tiling<Ctx, Unit, kDepth>;
  end -= (end - begin) % Tile::kSize;
  TUTTI_NO_UNROLL
  for (std::uint32_t at = begin + Tile::first(group); at < end; at += Tile::stride(group)) {
    Tile::template store<kTo>(ctx, to + at, end - at, Tile::template load<kFrom>(ctx, from + at, end - at));
  }
  return end;
}

/// Copies in the widest units that both addresses allow.
template <CacheHint kTo, CacheHint kFrom, int kDepth = kCopyDepth, Context Ctx>
TUTTI_DEVICE void copy_anywhere(Ctx& ctx, ThreadGroup group, std::byte* to, Source from) {
  if constexpr (Ctx::kSingleThread) {
    if (from.bytes != 0) ctx.copy(to, from.data, from.bytes);
  } else {
    std::uint32_t done = 0;
    if (is_aligned(to, Ctx::kPackAlignment) && is_aligned(from.data, Ctx::kPackAlignment)) {
      done = copy_units<typename Ctx::Pack, kDepth, kTo, kFrom>(ctx, group, to, from.data, 0, from.bytes);
    } else if (is_aligned(to, 4) && is_aligned(from.data, 4)) {
      // Four words take the registers of one pack. The limit keeps the code small.
      constexpr int kWordDepth = min_of(4 * kDepth, 2 * kCopyDepth);
      done = copy_units<std::uint32_t, kWordDepth, kTo, kFrom>(ctx, group, to, from.data, 0, from.bytes);
    }
    copy_units<std::uint8_t, kDepth, kTo, kFrom>(ctx, group, to, from.data, done, from.bytes);
  }
}

/// Copies between staging and this rank's user buffers. A specialized kernel assumes whole aligned packs.
template <CacheHint kTo, CacheHint kFrom, int kDepth = kCopyDepth, Context Ctx>
TUTTI_DEVICE void copy(Ctx& ctx, ThreadGroup group, std::byte* to, Source from) {
  if constexpr (kSpecialized<Ctx>) {
    copy_units<typename Ctx::Pack, kDepth, kTo, kFrom>(ctx, group, to, from.data, 0, from.bytes);
  } else {
    copy_anywhere<kTo, kFrom, kDepth>(ctx, group, to, from);
  }
}

}  // namespace tutti
