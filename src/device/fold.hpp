// The step at the heart of every variant: combine some sources in rank order, store the result, and
// pass it on. This file describes such a step and carries it out on bulk data.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/arithmetic.hpp"
#include "device/copy.hpp"
#include "support/math.hpp"

namespace tutti {

/// Consecutive ranks.
struct Ranks {
  int first = 0;
  int count = 0;

  [[nodiscard]] constexpr int end() const { return first + count; }
  [[nodiscard]] constexpr bool contain(int rank) const { return first <= rank && rank < end(); }
  /// The i-th, where they may wrap past the last of `ranks`.
  [[nodiscard]] constexpr int wrapped(int i, int ranks) const {
    return first + i < ranks ? first + i : first + i - ranks;
  }
};

/// Where each rank combines one slice: whose inputs it takes, and which other ranks want the result.
TUTTI_DEVICE Ranks sources_of(const Work& work, const Endpoint& self) {
  if (work.kind == Kind::kBroadcast) return {work.root, 1};
  return {0, self.ranks()};
}
TUTTI_DEVICE Ranks targets_of(const Work& work, const Endpoint& self) {
  if (work.kind == Kind::kReduceScatter) return {};
  if (work.kind != Kind::kReduce) return {self.rank + 1, self.ranks() - 1};
  return {work.root, self.rank == work.root ? 0 : 1};
}

/// What an algorithm asks of a wire.
struct Combine {
  Ranks sources;
  const std::byte* own = nullptr;  ///< this rank's contribution, if it is among the sources
  std::byte* out = nullptr;        ///< optional
  Ranks targets;                   ///< get the result in the gather phase; may wrap past the last rank
  std::uint32_t bytes = 0;
};

/// The factors of a weighted sum.
struct Weights {
  std::uint64_t own = 0;
  const std::byte* greetings = nullptr;  ///< rank 0's, if the other sources' weights differ from ours
  std::uint32_t pitch = 0;

  template <Context Ctx, class M>
  [[nodiscard]] TUTTI_DEVICE typename M::Wide of(Ctx& ctx, const M& math, int source, bool is_own) const {
    if (!M::kWeighted) return 1;
    if (greetings == nullptr || is_own) return math.weight(own);
    const std::byte* greeting = greetings + static_cast<std::size_t>(source) * pitch;
    return math.weight(ctx.load_packets(greeting + offsetof(Greeting, weight)).payload());
  }
};

/// A Combine with its addresses resolved.
struct Fold {
  Combine combine;
  Arithmetic arithmetic;
  Weights weights;
  int own_index = 0;                 ///< the source that is read from combine.own
  const std::byte* slots = nullptr;  ///< source i is at slots + i * pitch
  std::uint32_t pitch = 0;
  std::byte* const* inputs = nullptr;  ///< if set, it is at inputs[i] + input_offset instead
  std::uint64_t input_offset = 0;
  std::byte* const* outputs = nullptr;  ///< rank i gets its result at outputs[i] + target_offset
  std::uint64_t target_offset = 0;
  std::byte* outboxes = nullptr;  ///< if set, which a CPU alone may do, at outboxes + i * pitch instead

  [[nodiscard]] TUTTI_DEVICE const std::byte* source(int i) const {
    if (i == own_index) return combine.own;
    return inputs != nullptr ? inputs[i] + input_offset : slots + static_cast<std::size_t>(i) * pitch;
  }
};

/// The reduce loop, over whole aligned packs. A lane has kWidth packs of each of kBatch sources in flight.
/// The arguments are copies: stores of bytes may alias anything, and would make the compiler read a
/// reference's fields again and again.
template <int kWidth, int kBatch, Context Ctx, class M>
// NOLINTNEXTLINE(readability-function-cognitive-complexity): unrolled loops over arrays in registers
TUTTI_DEVICE void fold_packs(Ctx& ctx, const Endpoint& self, const M math, const Fold fold) {
  using Pack = typename Ctx::Pack;
  constexpr std::uint32_t kSize = sizeof(Pack);
  const Combine combine = fold.combine;
  const std::uint32_t stride = ctx.lanes() * kSize;

  TUTTI_NO_UNROLL
  for (std::uint32_t first = ctx.lane() * kSize; first < combine.bytes; first += kWidth * stride) {
    const auto for_each_pack = [&](auto body) {
      TUTTI_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const std::uint32_t at = first + i * stride;
        if (at < combine.bytes) body(i, at);
      }
    };

    std::array<typename M::template Total<Pack>, kWidth> totals;
    TUTTI_UNROLL
    for (int i = 0; i < kWidth; ++i) totals[i] = math.template start<Pack>();

    TUTTI_NO_UNROLL
    for (int base = combine.sources.first; base < combine.sources.end(); base += kBatch) {
      std::array<std::array<Pack, kWidth>, kBatch> packs{};
      TUTTI_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        const int source = base + j;
        if (source >= combine.sources.end()) break;
        const std::byte* from = fold.source(source);
        for_each_pack([&](int i, std::uint32_t at) {
          packs[j][i] = ctx.template load<Place::kCaller, Pack>(from + at);
        });
      }
      TUTTI_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        const int source = base + j;
        if (source >= combine.sources.end()) break;
        const auto weight = fold.weights.of(ctx, math, source, source == fold.own_index);
        TUTTI_UNROLL
        for (int i = 0; i < kWidth; ++i) math.add(totals[i], packs[j][i], weight);
      }
    }

    std::array<Pack, kWidth> results;
    TUTTI_UNROLL
    for (int i = 0; i < kWidth; ++i) results[i] = math.template finish<Pack>(totals[i]);

    TUTTI_NO_UNROLL
    for (int target = 0; target < combine.targets.count; ++target) {
      std::byte* to = fold.outputs[combine.targets.wrapped(target, self.ranks())] + fold.target_offset;
      for_each_pack(
          [&](int i, std::uint32_t at) { ctx.template store<Place::kWindow>(to + at, results[i]); });
    }
    if (combine.out != nullptr) {
      for_each_pack(
          [&](int i, std::uint32_t at) { ctx.template store<Place::kCaller>(combine.out + at, results[i]); });
    }
  }
}

/// The reduce loop of a block that is one lane. It makes a pass over a tile of totals for each source: a
/// plain loop over elements, which compilers vectorise at any width.
template <Context Ctx, class M>
TUTTI_DEVICE void fold_tiles(Ctx& ctx, const M math, const Fold fold) {
  using Stored = typename M::Stored;
  using Wide = typename M::Wide;
  constexpr std::size_t kTile = 1024 / sizeof(Wide);
  const Ranks sources = fold.combine.sources;
  const std::size_t elements = ceil_div(fold.combine.bytes, sizeof(Stored));

  alignas(kLineBytes) std::array<Wide, kTile> tile;
  Wide* const totals = tile.data();
  const auto fresh = [start = math.identity()](std::size_t) { return start; };
  const auto kept = [totals](std::size_t i) { return totals[i]; };
  const auto keep = [totals](std::size_t i, Wide total) { totals[i] = total; };

  for (std::size_t first = 0; first < elements; first += kTile) {
    const std::size_t count = lesser(kTile, elements - first);
    const auto pass = [&, math, count](int source, auto take, auto give) {
      const std::byte* from = fold.source(source) + first * sizeof(Stored);
      const Wide weight = fold.weights.of(ctx, math, source, source == fold.own_index);
      TUTTI_INDEPENDENT
      for (std::size_t i = 0; i < count; ++i) {
        const auto code = Ctx::template load<Place::kCaller, Stored>(from + i * sizeof(Stored));
        give(i, math.add_one(take(i), code, weight));
      }
    };
    const auto write = [math, to = fold.combine.out + first * sizeof(Stored)](std::size_t i, Wide total) {
      Ctx::template store<Place::kCaller>(to + i * sizeof(Stored), math.finish_one(total));
    };

    if (sources.count == 1) {
      std::fill_n(totals, count, math.identity());
    } else {
      pass(sources.first, fresh, keep);
    }
    for (int source = sources.first + 1; source < sources.end() - 1; ++source) pass(source, kept, keep);
    pass(sources.end() - 1, kept, write);
  }
}

/// How many shapes of the reduce loop a GPU's kernel has. One keeps its registers and compile time down.
enum class Shapes : std::uint8_t { kOne, kTwo };

/// Picks the loop's shape. With many sources each piece is short, so depth must come from the sources.
template <Shapes kShapes, Context Ctx, class M>
TUTTI_DEVICE void fold_typed(Ctx& ctx, const Endpoint& self, const M& math, const Fold& fold) {
  if constexpr (Ctx::kSerial) {
    ctx.vectorised([&] { fold_tiles(ctx, math, fold); });
  } else if constexpr (sizeof(typename M::Stored) == 1) {  // a pack's totals take 16 registers
    fold_packs<1, 4>(ctx, self, math, fold);
  } else if (kShapes == Shapes::kTwo && fold.combine.sources.count > 4) {
    fold_packs<2, 8>(ctx, self, math, fold);
  } else {
    fold_packs<4, 2>(ctx, self, math, fold);
  }
}

template <Shapes kShapes, Context Ctx>
TUTTI_DEVICE void fold_any(Ctx& ctx, const Endpoint& self, const Fold& fold) {
  constexpr Shapes kUsed = Ctx::kSerial ? Shapes::kOne : kShapes;
  with_math<Ctx>(fold.arithmetic, [&](auto math) { fold_typed<kUsed>(ctx, self, math, fold); });
}

/// Carries out a fold on bulk data. A caller's span that is not whole aligned packs goes by way of
/// `spare`, a slot that nobody else is using. All lanes of the block must call this together.
template <Shapes kShapes = Shapes::kTwo, Context Ctx>
TUTTI_DEVICE void fold_bulk(Ctx& ctx, const Endpoint& self, Fold fold, std::byte* spare) {
  constexpr int kDetourDepth = 4;
  Combine& combine = fold.combine;
  if (combine.bytes == 0) return;
  const auto awkward = [&](const std::byte* span) {
    return combine.bytes % sizeof(typename Ctx::Pack) != 0 || !is_aligned(span, Ctx::kPackAlignment);
  };

  if (combine.sources.contain(fold.own_index) && awkward(combine.own)) {
    copy<Place::kWindow, Place::kCaller, kDetourDepth>(ctx, whole_block(ctx), spare,
                                                       {combine.own, combine.bytes});
    combine.own = spare;
    ctx.barrier();
  }
  std::byte* const out = combine.out;
  if (out != nullptr && awkward(out)) combine.out = spare;
  if constexpr (Ctx::kSerial) {
    if (ctx.streams(out)) combine.out = spare;
  }
  // A CPU passes the result on with memcpy, which can write whole lines without fetching them from the
  // peer's cache first. Between core complexes that is twice as fast.
  const Ranks copied = Ctx::kSerial ? combine.targets : Ranks{};
  if (copied.count != 0) {
    combine.targets = {};
    if (out == nullptr) combine.out = spare;
  }

  fold_any<kShapes>(ctx, self, fold);

  const Source result{combine.out, combine.bytes};
  for (int target = 0; target < copied.count; ++target) {
    const auto rank = static_cast<std::size_t>(copied.wrapped(target, self.ranks()));
    std::byte* to = fold.outboxes != nullptr ? fold.outboxes + rank * fold.pitch
                                             : fold.outputs[rank] + fold.target_offset;
    copy<Place::kWindow, Place::kCaller>(ctx, whole_block(ctx), to, result);
  }
  if (out != nullptr && combine.out != out) {
    ctx.barrier();
    copy<Place::kCaller, Place::kWindow, kDetourDepth>(ctx, whole_block(ctx), out, result);
  }
}

/// A fold whose spans are all whole aligned packs. On a GPU it needs no `spare`.
template <Context Ctx>
TUTTI_DEVICE void fold_aligned(Ctx& ctx, const Endpoint& self, const Fold& fold, std::byte* spare) {
  if constexpr (Ctx::kSerial) {
    fold_bulk(ctx, self, fold, spare);
  } else {
    fold_any<Shapes::kOne>(ctx, self, fold);
  }
}

}  // namespace tutti
