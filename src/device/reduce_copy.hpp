// The step at the heart of every variant: combine some sources in rank order, store the result, and
// pass it on. This file describes such a step and carries it out on bulk data.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "device/arithmetic.hpp"
#include "device/copy.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

/// Where each rank combines one slice: the other ranks that want the result.
constexpr Ranks targets_of(const Work& work, const DeviceComm& comm) {
  return work.kind == Kind::kReduceScatter ? Ranks{} : peers_among(output_ranks(work, comm), comm);
}

/// What an algorithm asks of a wire.
struct ReduceStep {
  Ranks sources;
  const std::byte* own = nullptr;  ///< this rank's contribution, if it is among the sources
  std::byte* out = nullptr;        ///< optional
  Ranks targets;                   ///< get the result in the gather phase; may wrap past the last rank
  std::uint32_t bytes = 0;
};

/// The factors of a weighted sum.
struct Weights {
  std::uint64_t own = 0;
  const std::byte* headers = nullptr;  ///< rank 0's, if the other sources' weights differ from ours
  std::uint32_t pitch = 0;
  Inboxes inboxes;

  template <Context Ctx>
  [[nodiscard]] TUTTI_DEVICE std::uint64_t bits_of(Ctx& ctx, int source, bool is_own) const {
    if (headers == nullptr || is_own) return own;
    const std::byte* header = inboxes.from(source, headers + static_cast<std::size_t>(source) * pitch);
    return ctx.load_line(header + offsetof(RoundHeader, weight)).payload();
  }

  template <Context Ctx, class M>
  [[nodiscard]] TUTTI_DEVICE typename M::Wide of(Ctx& ctx, const M& math, int source, bool is_own) const {
    if (!M::kWeighted) return 1;
    return math.weight(bits_of(ctx, source, is_own));
  }
};

/// A ReduceStep with its addresses resolved.
struct ReduceCopyArgs {
  ReduceStep step;
  Arithmetic arithmetic;
  Weights weights;
  int own_index = 0;                 ///< the source that is read from combine.own
  const std::byte* slots = nullptr;  ///< source i is at slots + i * pitch, in its inbox
  std::uint32_t pitch = 0;
  Inboxes inboxes;
  std::byte* const* inputs = nullptr;  ///< if set, it is at inputs[i] + input_offset instead
  std::uint64_t input_offset = 0;
  std::byte* const* outputs = nullptr;  ///< rank i gets its result at outputs[i] + target_offset
  std::uint64_t target_offset = 0;
  std::byte* outboxes = nullptr;  ///< if set, which a CPU alone may do, at outboxes + i * pitch instead

  [[nodiscard]] TUTTI_DEVICE const std::byte* source(int i) const {
    if (i == own_index) return step.own;
    return inputs != nullptr ? inputs[i] + input_offset
                             : inboxes.from(i, slots + static_cast<std::size_t>(i) * pitch);
  }
};

/// The results for a lane's kWidth packs from offset `at` on. It has those of kBatch sources in flight.
template <int kWidth, int kBatch, Context Ctx, class M, class Pack = typename Ctx::Pack>
TUTTI_DEVICE std::array<Pack, kWidth> reduce_at(Ctx& ctx, const M& math, const ReduceCopyArgs& args,
                                                std::uint32_t at) {
  const std::uint32_t left = args.step.bytes - at;
  std::array<typename M::template Total<Pack>, kWidth> totals;
  TUTTI_UNROLL
  for (int i = 0; i < kWidth; ++i) totals[i] = math.template start<Pack>();

  for_each_batch<Ctx, kBatch>(args.step.sources, [&](Ranks batch) TUTTI_INLINE {
    std::array<std::array<Pack, kWidth>, kBatch> packs{};
    for_each_in_batch<kBatch>(batch, [&](int j) TUTTI_INLINE {
      packs[j] = Tiling<Ctx, Pack, kWidth>::template load<BufferKind::kUser>(
          ctx, args.source(batch.first + j) + at, left);
    });
    for_each_in_batch<kBatch>(batch, [&](int j) TUTTI_INLINE {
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

/// The reduce loop, over whole aligned packs. The arguments are copies: stores of bytes may alias anything,
/// and would make the compiler read a reference's fields again and again.
template <int kWidth, int kBatch, Context Ctx, class M, class Pack = typename Ctx::Pack>
TUTTI_DEVICE void reduce_copy_packs(Ctx& ctx, const DeviceComm& comm, const M math,
                                    const ReduceCopyArgs args) {
  using Tile = Tiling<Ctx, Pack, kWidth>;
  const ReduceStep step = args.step;

  TUTTI_NO_UNROLL
  for (std::uint32_t at = Tile::first(whole_block(ctx)); at < step.bytes;
       at += Tile::stride(whole_block(ctx))) {
    const std::uint32_t left = step.bytes - at;
    const std::array<Pack, kWidth> results = reduce_at<kWidth, kBatch, Ctx, M, Pack>(ctx, math, args, at);

    constexpr int kTargets = kSpecialized<Ctx> ? min_of(Ctx::kRanks, 4) : 1;
    for_each_batch<Ctx, kTargets>(step.targets, [&](Ranks batch) TUTTI_INLINE {
      const auto outputs = addresses_of<kTargets>(args.outputs, comm, batch);
      for_each_in_batch<kTargets>(batch, [&](int i) TUTTI_INLINE {
        Tile::template store<BufferKind::kStaging>(ctx, outputs[i] + args.target_offset + at, left, results);
      });
    });
    if (step.out != nullptr) Tile::template store<BufferKind::kUser>(ctx, step.out + at, left, results);
  }
}

/// The reduce loop of a block that is one lane. It makes a pass over a tile of totals for each source: a
/// plain loop over elements, which compilers vectorise at any width.
template <Context Ctx, class M>
TUTTI_DEVICE void reduce_copy_tiles(Ctx& ctx, const M math, const ReduceCopyArgs args) {
  using Stored = typename M::Stored;
  using Wide = typename M::Wide;
  constexpr std::size_t kTile = 1024 / sizeof(Wide);
  const Ranks sources = args.step.sources;
  const std::size_t elements = ceil_div(args.step.bytes, sizeof(Stored));

  alignas(kCacheLineBytes) std::array<Wide, kTile> tile;
  Wide* const totals = tile.data();
  const auto fresh = [start = math.identity()](std::size_t) { return start; };
  const auto kept = [totals](std::size_t i) { return totals[i]; };
  const auto keep = [totals](std::size_t i, Wide total) { totals[i] = total; };

  for (std::size_t first = 0; first < elements; first += kTile) {
    const std::size_t count = min_of(kTile, elements - first);
    const auto plus = [&](auto take, int source) {
      return [take, math, from = args.source(source) + first * sizeof(Stored),
              weight = args.weights.of(ctx, math, source, source == args.own_index)](std::size_t i) {
        return math.add_one(take(i), Ctx::template load<BufferKind::kUser, Stored>(from + i * sizeof(Stored)),
                            weight);
      };
    };
    const auto pass = [count](auto take, auto give) {
      TUTTI_INDEPENDENT
      for (std::size_t i = 0; i < count; ++i) give(i, take(i));
    };
    const auto write = [math, to = args.step.out + first * sizeof(Stored)](std::size_t i, Wide total) {
      Ctx::template store<BufferKind::kUser>(to + i * sizeof(Stored), math.finish_one(total));
    };

    // Reading two at once overlaps their cache misses. Types that must be widened are bound by that instead.
    if constexpr (sizeof(Stored) == sizeof(Wide)) {
      if (sources.count == 2) {
        pass(plus(plus(fresh, sources.first), sources.first + 1), write);
        continue;
      }
    }
    if (sources.count == 1) {
      std::fill_n(totals, count, math.identity());
    } else {
      pass(plus(fresh, sources.first), keep);
    }
    for (int source = sources.first + 1; source < sources.end() - 1; ++source) pass(plus(kept, source), keep);
    pass(plus(kept, sources.end() - 1), write);
  }
}

/// Picks the loop's shape. With many ranks each piece is short, so depth must come from the sources.
template <Context Ctx, class M>
TUTTI_DEVICE void reduce_copy_typed(Ctx& ctx, const DeviceComm& comm, const M& math,
                                    const ReduceCopyArgs& args) {
  if constexpr (Ctx::kSingleThread) {
    ctx.vectorised([&] { reduce_copy_tiles(ctx, math, args); });
  } else if constexpr (sizeof(typename M::Wide) ==
                       4 * sizeof(typename M::Stored)) {  // widening fp8 takes more
    reduce_copy_packs<1, 4, Ctx, M, std::uint64_t>(ctx, comm, math, args);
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

/// Carries out a fold on bulk data. A caller's span that is not whole aligned packs goes by way of
/// `bounce_buffer`, a slot that nobody else is using. All lanes of the block must call this together.
template <Context Ctx>
TUTTI_DEVICE void reduce_copy(Ctx& ctx, const DeviceComm& comm, ReduceCopyArgs args,
                              std::byte* bounce_buffer) {
  constexpr int kDetourDepth = 4;
  ReduceStep& step = args.step;
  if (step.bytes == 0) return;
  const auto awkward = [&](const std::byte* span) {
    return !kSpecialized<Ctx> &&
           (step.bytes % sizeof(typename Ctx::Pack) != 0 || !is_aligned(span, Ctx::kPackAlignment));
  };

  if (step.sources.contain(args.own_index) && awkward(step.own)) {
    copy<BufferKind::kStaging, BufferKind::kUser, kDetourDepth>(ctx, whole_block(ctx), bounce_buffer,
                                                                {step.own, step.bytes});
    step.own = bounce_buffer;
    ctx.barrier();
  }
  std::byte* const out = step.out;
  if (out != nullptr && awkward(out)) step.out = bounce_buffer;
  if constexpr (Ctx::kSingleThread) {
    if (ctx.streams(out)) step.out = bounce_buffer;
  }
  // A CPU passes the result on with memcpy, which can write whole lines without fetching them from the
  // peer's cache first. Between core complexes that is twice as fast.
  const Ranks copied = Ctx::kSingleThread ? step.targets : Ranks{};
  if (copied.count != 0) {
    step.targets = {};
    if (out == nullptr) step.out = bounce_buffer;
  }

  reduce_copy_any_type(ctx, comm, args);

  const Source result{step.out, step.bytes};
  for (int target = 0; target < copied.count; ++target) {
    const auto rank = static_cast<std::size_t>(copied.wrapped(target, comm.ranks()));
    std::byte* to = args.outboxes != nullptr ? args.outboxes + rank * args.pitch
                                             : args.outputs[rank] + args.target_offset;
    copy<BufferKind::kStaging, BufferKind::kUser>(ctx, whole_block(ctx), to, result);
  }
  if (out != nullptr && step.out != out) {
    ctx.barrier();
    copy<BufferKind::kUser, BufferKind::kStaging, kDetourDepth>(ctx, whole_block(ctx), out, result);
  }
}

/// A fold whose spans are all whole aligned packs. On a GPU it needs no `bounce_buffer`.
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
