// LayerNorm of rows that have already been all-reduced, without communication.
//
// A thread group makes three passes over a row: mean, variance and store. Each thread keeps its first Unit of
// the row in registers, which on a GPU covers most rows entirely, and reloads any further Units in each pass.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "device/arithmetic.hpp"
#include "layout/overlap_work.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

enum class Moment : std::uint8_t { kMean, kVariance };

/// group_sum(moment, value, group) returns the sum of `value` over `group` consecutive threads, to each of
/// them. All threads of the block must call it together, alternating between kMean and kVariance.
template <class Ctx>
concept NormContext = Context<Ctx> && requires(Ctx ctx) {
  { ctx.group_sum(Moment::kMean, 0.0F, 1U) } -> std::same_as<float>;
};

/// Calls `body(codec)` for `element`, which is fp16, bf16 or fp32.
template <Context Ctx, class Body>
TUTTI_DEVICE void with_norm_codec(Element element, Body body) {
  if (element == Element::kHalf) return body(HalfCodec<Ctx>{});
  if (element == Element::kBfloat16) return body(Bfloat16Codec<Ctx>{});
  body(NativeCodec<float, std::uint32_t>{});
}

/// Returns zeros if `buffer` is null. Loads as CacheHint::kCached, so that the data stays in the cache.
template <class Unit, Context Ctx>
TUTTI_DEVICE Unit load_optional(Ctx& ctx, const std::byte* buffer, std::uint64_t at) {
  return buffer != nullptr ? ctx.template load<CacheHint::kCached, Unit>(buffer + at) : Unit{};
}

/// The parameters that all rows share at one offset. A Unit is a Pack, or one element if a row is not a
/// whole number of Packs.
template <class Unit>
struct Column {
  template <Context Ctx>
  TUTTI_DEVICE Column(Ctx& ctx, const LayerNorm& norm, std::uint32_t at)
      : bias(load_optional<Unit>(ctx, norm.bias, at)),
        scale(load_optional<Unit>(ctx, norm.scale, at)),
        shift(load_optional<Unit>(ctx, norm.shift, at)) {}

  Unit bias;
  Unit scale;
  Unit shift;
};

/// A thread's position, which is the same in every row.
template <class Unit>
struct RowPosition {
  static constexpr std::uint32_t kSize = sizeof(Unit);

  template <Context Ctx>
  TUTTI_DEVICE RowPosition(Ctx& ctx, const LayerNorm& norm)
      : group(norm.threads_per_row(ctx.threads())),
        first((ctx.thread() & (group - 1)) * kSize),
        column(ctx, norm, min_of(first, norm.row_bytes - kSize)) {}

  std::uint32_t group;
  std::uint32_t first;  ///< the offset of the thread's first unit
  Column<Unit> column;  ///< the parameters at `first`
};

/// Without kLongRows, a thread has at most one unit of a row.
template <NormContext Ctx, class Codec, class Unit, bool kLongRows>
class RowNorm {
 public:
  TUTTI_DEVICE RowNorm(Ctx& ctx, const LayerNorm& norm, const RowPosition<Unit>& position)
      : ctx_(ctx), norm_(norm), position_(position) {}

  /// Normalises all rows. `first_sum(offset)` supplies the sum for a thread's first unit of a row, in place
  /// of a load. `on_result(offset, unit)` is called for each result. All threads must call run() together.
  template <class FirstSum, class OnResult>
  TUTTI_DEVICE void run(FirstSum first_sum, OnResult on_result) const {
    const auto all_rows = [&]() TUTTI_INLINE {
      const int log2_group = Ctx::log2(position_.group);
      const std::uint64_t stride = std::uint64_t{ctx_.threads() >> log2_group} * norm_.row_bytes;
      TUTTI_NO_UNROLL
      for (std::uint64_t first_row = 0; first_row < norm_.bytes; first_row += stride) {
        normalise(first_row + std::uint64_t{ctx_.thread() >> log2_group} * norm_.row_bytes, first_sum,
                  on_result);
      }
    };
    if constexpr (Ctx::kSingleThread) {
      ctx_.vectorised(all_rows);
    } else {
      all_rows();
    }
  }

  /// As above, with the whole sum read from LayerNorm::sum.
  template <class OnResult>
  TUTTI_DEVICE void run(OnResult on_result) const {
    run(stored_sum(), on_result);
  }

 private:
  using Stored = typename Codec::Stored;
  static constexpr std::uint32_t kSize = sizeof(Unit);
  static constexpr std::size_t kCount = kSize / sizeof(Stored);
  using Codes = std::array<Stored, kCount>;
  using Values = std::array<float, kCount>;

  /// A thread's state for the row at `offset`. A thread past the last row, or past the end of the row, has no
  /// work and only takes part in group_sum().
  struct Row {
    std::uint64_t offset;
    bool has_work;
    Values first;
  };

  template <class FirstSum, class OnResult>
  TUTTI_DEVICE void normalise(std::uint64_t offset, FirstSum& first_sum, OnResult& on_result) const {
    Row row{offset, offset < norm_.bytes && position_.first < norm_.row_bytes, {}};
    if (row.has_work) row.first = input(offset + position_.first, position_.column, first_sum);
    const float mean = average(Moment::kMean, row, [](float value) { return value; });
    const float variance =
        average(Moment::kVariance, row, [mean](float value) { return (value - mean) * (value - mean); });
    const float inverse = 1 / std::sqrt(variance + norm_.epsilon);
    for_each_unit(row, [&](std::uint64_t at, const Values& values, const Column<Unit>& column) TUTTI_INLINE {
      const Values scale = widen(column.scale);
      const Values shift = widen(column.shift);
      Codes codes;
      TUTTI_UNROLL
      for (std::size_t i = 0; i < kCount; ++i)
        codes[i] = Codec::narrow((values[i] - mean) * inverse * scale[i] + shift[i]);
      const auto result = std::bit_cast<Unit>(codes);
      ctx_.template store<CacheHint::kCached>(norm_.out + at, result);
      on_result(at, result);
    });
  }

  /// Returns the mean of `term(value)` over the row, to every thread of the group.
  template <class Term>
  [[nodiscard]] TUTTI_DEVICE float average(Moment moment, const Row& row, Term term) const {
    Values totals{};
    for_each_unit(row, [&](std::uint64_t /*at*/, const Values& values, const Column<Unit>&) TUTTI_INLINE {
      TUTTI_UNROLL
      for (std::size_t i = 0; i < kCount; ++i) totals[i] += term(values[i]);
    });
    float own = 0;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) own += totals[i];
    const std::uint32_t columns = norm_.row_bytes / std::uint32_t{sizeof(Stored)};
    return ctx_.group_sum(moment, own, position_.group) / static_cast<float>(columns);
  }

  template <class Body>
  TUTTI_DEVICE void for_each_unit(const Row& row, Body body) const {
    if (!row.has_work) return;
    body(row.offset + position_.first, row.first, position_.column);
    TUTTI_NO_UNROLL
    for (std::uint32_t at = position_.first + position_.group * kSize; kLongRows && at < norm_.row_bytes;
         at += position_.group * kSize) {
      const Column<Unit> column(ctx_, norm_, at);
      body(row.offset + at, input(row.offset + at, column, stored_sum()), column);
    }
  }

  [[nodiscard]] TUTTI_DEVICE auto stored_sum() const {
    return [this](std::uint64_t at) { return ctx_.template load<CacheHint::kCached, Unit>(norm_.sum + at); };
  }

  template <class Sum>
  [[nodiscard]] TUTTI_DEVICE Values input(std::uint64_t at, const Column<Unit>& column, Sum sum_at) const {
    const Unit residual_unit = load_optional<Unit>(ctx_, norm_.residual, at);
    Values values = widen(sum_at(at));
    const Values residual = widen(residual_unit);
    const Values bias = widen(column.bias);
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) values[i] = values[i] + bias[i] + residual[i];
    return values;
  }

  static TUTTI_DEVICE Values widen(Unit unit) {
    const auto codes = std::bit_cast<Codes>(unit);
    Values values;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) values[i] = Codec::widen(codes[i]);
    return values;
  }

  Ctx& ctx_;
  const LayerNorm norm_;
  const RowPosition<Unit> position_;
};

/// The body of the kernel that follows an unfused all-reduce. The rows are divided evenly among the blocks.
template <NormContext Ctx>
TUTTI_DEVICE void run_layer_norm(Ctx& ctx, const LayerNorm& norm) {
  const std::uint64_t block_bytes = ceil_div(norm.bytes / norm.row_bytes, ctx.blocks()) * norm.row_bytes;
  const std::uint64_t at = min_of(ctx.block() * block_bytes, norm.bytes);
  const LayerNorm own = norm.rows_at(at, min_of(norm.bytes - at, block_bytes));
  with_norm_codec<Ctx>(norm.element, [&]<class Codec>(Codec) TUTTI_INLINE {
    const auto run = [&]<class Unit>(Unit) TUTTI_INLINE {
      RowNorm<Ctx, Codec, Unit, true>(ctx, own, {ctx, own}).run([](std::uint64_t /*offset*/, Unit) {});
    };
    if (norm.row_bytes % sizeof(typename Ctx::Pack) == 0) return run(typename Ctx::Pack{});
    run(typename Codec::Stored{});
  });
}

}  // namespace tutti
