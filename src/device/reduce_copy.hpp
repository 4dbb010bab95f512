// The basic operation of every variant: reduce some sources in rank order, store the result, and send it on.
// This file describes such an operation, and runs it on plain data (not LL lines).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "device/arithmetic.hpp"
#include "device/copy.hpp"
#include "device/load_hints.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

/// For algorithms in which each rank reduces a share of the buffer: the peers that need this rank's result.
constexpr Ranks targets_of(const Work& work, const DeviceComm& comm) {
  return work.kind == Kind::kReduceScatter ? Ranks{} : peers_among(output_ranks(work, comm), comm);
}

/// The reduction that an algorithm asks a protocol to run.
struct ReduceSpec {
  Ranks sources;
  const std::byte* own = nullptr;  ///< this rank's contribution, if it is among the sources
  std::byte* out = nullptr;        ///< optional
  Ranks targets;                   ///< get the result in their result slots; may wrap past the last rank
  std::uint32_t bytes = 0;
};

/// The factors of a weighted sum.
struct Weights {
  std::uint64_t own = 0;
  const std::byte* headers = nullptr;  ///< rank 0's round header; null if all sources have weight `own`
  std::uint32_t pitch = 0;
  Inboxes inboxes;

  template <Context Ctx>
  [[nodiscard]] TUTTI_DEVICE std::uint64_t bits_of(Ctx& ctx, int source, bool is_own) const {
    if (headers == nullptr || is_own) return own;
    const std::byte* header = inboxes.from(source, headers + static_cast<std::size_t>(source) * pitch);
    return ctx.load_line(header + offsetof(RoundHeader, weight_or_hash)).payload();
  }

  template <Context Ctx, class M>
  [[nodiscard]] TUTTI_DEVICE typename M::Accumulator of(Ctx& ctx, const M& math, int source,
                                                        bool is_own) const {
    if (!M::kWeighted) return 1;
    return math.weight(bits_of(ctx, source, is_own));
  }
};

/// A ReduceSpec with its addresses resolved.
struct ReduceCopyArgs {
  ReduceSpec spec;
  Arithmetic arithmetic;
  Weights weights;
  int own_index = 0;                 ///< the source that is read from spec.own
  const std::byte* slots = nullptr;  ///< source i is at slots + i * pitch, translated by `inboxes`
  std::uint32_t pitch = 0;
  Inboxes inboxes;
  std::byte* const* inputs = nullptr;  ///< if set, source i is at inputs[i] + input_offset instead
  std::uint64_t input_offset = 0;
  std::byte* const* outputs = nullptr;  ///< rank i gets its result at outputs[i] + target_offset
  std::uint64_t target_offset = 0;
  std::byte* outboxes = nullptr;  ///< CPU only: if set, the result goes to outboxes + i * pitch instead

  [[nodiscard]] TUTTI_DEVICE const std::byte* source(int i) const {
    if (i == own_index) return spec.own;
    return inputs != nullptr ? inputs[i] + input_offset
                             : inboxes.from(i, slots + static_cast<std::size_t>(i) * pitch);
  }
};

/// Reduces a thread's kWidth packs, starting at offset `at`. Loads from kBatch sources are in flight at once.
template <int kWidth, int kBatch, Context Ctx, class M, class Pack = typename Ctx::Pack>
TUTTI_DEVICE std::array<Pack, kWidth> reduce_at(Ctx& ctx, const M& math, const ReduceCopyArgs& args,
                                                std::uint32_t at) {
  const std::uint32_t left = args.spec.bytes - at;
  std::array<typename M::template Total<Pack>, kWidth> totals;
  TUTTI_UNROLL
  for (int i = 0; i < kWidth; ++i) totals[i] = math.template start<Pack>();

  for_each_rank_batch<Ctx, kBatch>(args.spec.sources, [&](Ranks batch) TUTTI_INLINE {
    std::array<const std::byte*, kBatch> sources{};  // these may be loaded from a table
    for_each_unrolled<kBatch>(batch, [&](int j) TUTTI_INLINE { sources[j] = args.source(batch.first + j); });
    wait_for_loads(sources);
    std::array<std::array<Pack, kWidth>, kBatch> packs{};
    for_each_unrolled<kBatch>(batch, [&](int j) TUTTI_INLINE {
      packs[j] = Tiling<Ctx, Pack, kWidth>::template load<CacheHint::kStreaming>(ctx, sources[j] + at, left);
    });
    for_each_unrolled<kBatch>(batch, [&](int j) TUTTI_INLINE {
      const auto weight = args.weights.of(ctx, math, batch.first + j, batch.first + j == args.own_index);
      TUTTI_UNROLL
      for (int i = 0; i < kWidth; ++i) math.add(totals[i], packs[j][i], weight);
    });
  });

  std::array<Pack, kWidth> results;
  TUTTI_UNROLL
  for (int i = 0; i < kWidth; ++i) results[i] = math.template finish<Pack>(totals[i]);
  return results;
}

/// The reduce loop, over whole aligned packs. `math` and `args` are passed by value: byte stores may alias
/// anything, and would force the compiler to reload the fields of a reference.
template <int kWidth, int kBatch, Context Ctx, class M>
TUTTI_DEVICE void reduce_copy_packs(Ctx& ctx, const DeviceComm& comm, const M math,
                                    const ReduceCopyArgs args) {
  using Tile = Tiling<Ctx, typename Ctx::Pack, kWidth>;
  const ReduceSpec spec = args.spec;

  TUTTI_NO_UNROLL
  for (std::uint32_t at = Tile::first(whole_block(ctx)); at < spec.bytes;
       at += Tile::stride(whole_block(ctx))) {
    const std::uint32_t left = spec.bytes - at;
    const auto results = reduce_at<kWidth, kBatch>(ctx, math, args, at);

    constexpr int kTargets = kSpecialized<Ctx> ? min_of(Ctx::kRanks, 4) : 1;
    for_each_rank_batch<Ctx, kTargets>(spec.targets, [&](Ranks batch) TUTTI_INLINE {
      const auto outputs = addresses_of<kTargets>(args.outputs, comm, batch);
      for_each_unrolled<kTargets>(batch, [&](int i) TUTTI_INLINE {
        Tile::template store<CacheHint::kCached>(ctx, outputs[i] + args.target_offset + at, left, results);
      });
    });
    if (spec.out != nullptr) Tile::template store<CacheHint::kStreaming>(ctx, spec.out + at, left, results);
  }
}

/// The reduce loop of a CPU. For each source it makes one pass over a tile of totals: a plain loop over
/// elements, which compilers vectorise at any width. It skips the first `done_bytes`.
template <Context Ctx, class M>
TUTTI_DEVICE void reduce_copy_tiles(Ctx& ctx, const M math, const ReduceCopyArgs args,
                                    std::size_t done_bytes) {
  using Stored = typename M::Stored;
  using Accumulator = typename M::Accumulator;
  constexpr std::size_t kTile = 1024 / sizeof(Accumulator);
  const Ranks sources = args.spec.sources;
  const std::size_t elements = ceil_div(args.spec.bytes, sizeof(Stored));

  alignas(kCacheLineBytes) std::array<Accumulator, kTile> tile;
  Accumulator* const totals = tile.data();
  const auto initial = [start = math.identity()](std::size_t) { return start; };
  const auto load_total = [totals](std::size_t i) { return totals[i]; };
  const auto store_total = [totals](std::size_t i, Accumulator total) { totals[i] = total; };

  for (std::size_t first = done_bytes / sizeof(Stored); first < elements; first += kTile) {
    const std::size_t count = min_of(kTile, elements - first);
    const auto add_source = [&](auto input, int source) {
      return [input, math, from = args.source(source) + first * sizeof(Stored),
              weight = args.weights.of(ctx, math, source, source == args.own_index)](std::size_t i) {
        return math.add_one(
            input(i), Ctx::template load<CacheHint::kStreaming, Stored>(from + i * sizeof(Stored)), weight);
      };
    };
    const auto pass = [count](auto input, auto output) {
      TUTTI_INDEPENDENT
      for (std::size_t i = 0; i < count; ++i) output(i, input(i));
    };
    const auto write = [math, to = args.spec.out + first * sizeof(Stored)](std::size_t i, Accumulator total) {
      Ctx::template store<CacheHint::kStreaming>(to + i * sizeof(Stored), math.finish_one(total));
    };

    // Reading both sources in one pass overlaps their cache misses. Widened types are bound by conversion.
    if constexpr (sizeof(Stored) == sizeof(Accumulator)) {
      if (sources.count == 2) {
        pass(add_source(add_source(initial, sources.first), sources.first + 1), write);
        continue;
      }
    }
    if (sources.count == 1) {
      std::fill_n(totals, count, math.identity());
    } else {
      pass(add_source(initial, sources.first), store_total);
    }
    for (int source = sources.first + 1; source < sources.end() - 1; ++source)
      pass(add_source(load_total, source), store_total);
    pass(add_source(load_total, sources.end() - 1), write);
  }
}

/// Picks kWidth and kBatch. With many ranks pieces are short, so the loads in flight must span more sources.
template <Context Ctx, class M>
TUTTI_DEVICE void reduce_copy_typed(Ctx& ctx, const DeviceComm& comm, const M& math,
                                    const ReduceCopyArgs& args) {
  if constexpr (Ctx::kSingleThread) {
    const std::size_t done_bytes = ctx.reduce_leading_bytes(math, args);
    ctx.vectorised([&] { reduce_copy_tiles(ctx, math, args, done_bytes); });
  } else if constexpr (sizeof(typename M::Stored) == 1) {  // a pack's totals take 16 registers
    reduce_copy_packs<1, 4>(ctx, comm, math, args);
  } else if constexpr (Ctx::kRanks == 2) {
    reduce_copy_packs<4, 2>(ctx, comm, math, args);
  } else if constexpr (Ctx::kRanks == 8) {
    reduce_copy_packs<2, 8>(ctx, comm, math, args);
  } else {
    reduce_copy_packs<2, 4>(ctx, comm, math, args);
  }
}

template <Context Ctx>
TUTTI_DEVICE void reduce_copy_any_type(Ctx& ctx, const DeviceComm& comm, const ReduceCopyArgs& args) {
  with_math<Ctx>(args.arithmetic, [&](auto math) TUTTI_INLINE { reduce_copy_typed(ctx, comm, math, args); });
}

/// Runs `args.spec`. A user span that is not whole aligned packs goes through `bounce_buffer`, a slot
/// that nothing else is using. All threads of the block must call this together.
template <Context Ctx>
TUTTI_DEVICE void reduce_copy(Ctx& ctx, const DeviceComm& comm, ReduceCopyArgs args,
                              std::byte* bounce_buffer) {
  constexpr int kBounceDepth = 4;
  ReduceSpec& spec = args.spec;
  if (spec.bytes == 0) return;
  const auto needs_bounce = [&](const std::byte* span) {
    return !kSpecialized<Ctx> &&
           (spec.bytes % sizeof(typename Ctx::Pack) != 0 || !is_aligned(span, Ctx::kPackAlignment));
  };

  if (spec.sources.contains(args.own_index) && needs_bounce(spec.own)) {
    copy<CacheHint::kCached, CacheHint::kStreaming, kBounceDepth>(ctx, whole_block(ctx), bounce_buffer,
                                                                  {spec.own, spec.bytes});
    spec.own = bounce_buffer;
    ctx.barrier();
  }
  std::byte* const out = spec.out;
  if (out != nullptr && needs_bounce(out)) spec.out = bounce_buffer;
  if constexpr (Ctx::kSingleThread) {
    if (ctx.streams(out)) spec.out = bounce_buffer;
  }
  // A CPU sends the result with memcpy, which can write whole cache lines without first fetching them from
  // the peer's cache. Between core complexes that is twice as fast.
  const Ranks copy_targets = Ctx::kSingleThread ? spec.targets : Ranks{};
  if (copy_targets.count != 0) {
    spec.targets = {};
    if (out == nullptr) spec.out = bounce_buffer;
  }

  reduce_copy_any_type(ctx, comm, args);

  const Source result{spec.out, spec.bytes};
  for (int target = 0; target < copy_targets.count; ++target) {
    const auto rank = static_cast<std::size_t>(copy_targets.wrapped(target, comm.ranks()));
    std::byte* to = args.outboxes != nullptr ? args.outboxes + rank * args.pitch
                                             : args.outputs[rank] + args.target_offset;
    copy<CacheHint::kCached, CacheHint::kStreaming>(ctx, whole_block(ctx), to, result);
  }
  if (out != nullptr && spec.out != out) {
    ctx.barrier();
    copy<CacheHint::kStreaming, CacheHint::kCached, kBounceDepth>(ctx, whole_block(ctx), out, result);
  }
}

/// reduce_copy() for spans that are all whole aligned packs. A GPU does not use `bounce_buffer`.
template <Context Ctx>
TUTTI_DEVICE void reduce_copy_aligned(Ctx& ctx, const DeviceComm& comm, const ReduceCopyArgs& args,
                                      std::byte* bounce_buffer) {
  if constexpr (Ctx::kSingleThread) {
    reduce_copy(ctx, comm, args, bounce_buffer);
  } else {
    reduce_copy_any_type(ctx, comm, args);
  }
}

}  // namespace tutti
