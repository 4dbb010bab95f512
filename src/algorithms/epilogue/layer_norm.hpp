// LayerNorm of rows that have been summed. It involves no other rank.
//
// A crew of lanes takes a row, and passes over it three times: for its mean, for its variance and to store
// it. A lane keeps its first unit in registers, which on a GPU is all of most rows. It reads any others anew.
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

/// group_sum(moment, value, crew) gives each of `group` neighbouring lanes the sum of their values. All lanes
/// of the block call it together, for the two moments in turn.
template <class Ctx>
concept NormContext = Context<Ctx> && requires(Ctx ctx) {
  { ctx.group_sum(Moment::kMean, 0.0F, 1U) } -> std::same_as<float>;
};

/// Calls `body(codec)` for one of the few types that are normalised.
template <Context Ctx, class Body>
TUTTI_DEVICE void with_norm_codec(Element element, Body body) {
  if (element == Element::kHalf) return body(HalfCodec<Ctx>{});
  if (element == Element::kBfloat16) return body(Bfloat16Codec<Ctx>{});
  body(NativeCodec<float, std::uint32_t>{});
}

/// Zeros if there is no buffer. It is kept in cache, like a window.
template <class Unit, Context Ctx>
TUTTI_DEVICE Unit load_optional(Ctx& ctx, const std::byte* buffer, std::uint64_t at) {
  return buffer != nullptr ? ctx.template load<BufferKind::kStaging, Unit>(buffer + at) : Unit{};
}

/// What all rows share at one offset. A Unit is a pack, or an element where rows are not whole packs.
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

/// A lane's place in every row.
template <class Unit>
struct RowPosition {
  static constexpr std::uint32_t kSize = sizeof(Unit);

  template <Context Ctx>
  TUTTI_DEVICE RowPosition(Ctx& ctx, const LayerNorm& norm)
      : group(norm.threads_per_row(ctx.threads())),
        first((ctx.thread() & (group - 1)) * kSize),
        column(ctx, norm, min_of(first, norm.row_bytes - kSize)) {}

  std::uint32_t group;
  std::uint32_t first;  ///< the offset of the lane's first unit
  Column<Unit> column;  ///< that is there
};

/// Without kWide, a lane has at most one unit of a row.
template <NormContext Ctx, class Codec, class Unit, bool kWide>
class RowNorm {
 public:
  TUTTI_DEVICE RowNorm(Ctx& ctx, const LayerNorm& norm, const RowPosition<Unit>& position)
      : ctx_(ctx), norm_(norm), position_(position) {}

  /// Takes all rows. `first_sum(offset)` stands in for reading a lane's first unit of a row from the sum, and
  /// `pass_on(offset, unit)` sees each result. All lanes must call this together.
  template <class FirstSum, class PassOn>
  TUTTI_DEVICE void run(FirstSum first_sum, PassOn pass_on) const {
    const auto all_rows = [&]() TUTTI_INLINE {
      const int group = Ctx::log2(position_.group);
      const std::uint64_t stride = std::uint64_t{ctx_.threads() >> group} * norm_.row_bytes;
      TUTTI_NO_UNROLL
      for (std::uint64_t top = 0; top < norm_.bytes; top += stride) {
        normalise(top + std::uint64_t{ctx_.thread() >> group} * norm_.row_bytes, first_sum, pass_on);
      }
    };
    if constexpr (Ctx::kSingleThread) {
      ctx_.vectorised(all_rows);
    } else {
      all_rows();
    }
  }

  /// The same, for a sum that is all in memory.
  template <class PassOn>
  TUTTI_DEVICE void run(PassOn pass_on) const {
    run(stored_sum(), pass_on);
  }

 private:
  using Stored = typename Codec::Stored;
  static constexpr std::uint32_t kSize = sizeof(Unit);
  static constexpr std::size_t kCount = kSize / sizeof(Stored);
  using Codes = std::array<Stored, kCount>;
  using Values = std::array<float, kCount>;

  /// `offset` is the row's. A lane that lies past an end only takes part in the crew's totals.
  struct Row {
    std::uint64_t offset;
    bool has_work;
    Values first;
  };

  template <class FirstSum, class PassOn>
  TUTTI_DEVICE void normalise(std::uint64_t offset, FirstSum& first_sum, PassOn& pass_on) const {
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
      ctx_.template store<BufferKind::kStaging>(norm_.out + at, result);
      pass_on(at, result);
    });
  }

  /// Of `term(value)`, over the row. The whole crew gets it.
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
    for (std::uint32_t at = position_.first + position_.group * kSize; kWide && at < norm_.row_bytes;
         at += position_.group * kSize) {
      const Column<Unit> column(ctx_, norm_, at);
      body(row.offset + at, input(row.offset + at, column, stored_sum()), column);
    }
  }

  [[nodiscard]] TUTTI_DEVICE auto stored_sum() const {
    return
        [this](std::uint64_t at) { return ctx_.template load<BufferKind::kStaging, Unit>(norm_.sum + at); };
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

/// The kernel that follows an ordinary all-reduce. The blocks share out the rows evenly.
template <NormContext Ctx>
TUTTI_DEVICE void run_layer_norm(Ctx& ctx, const LayerNorm& norm) {
  const std::uint64_t share = ceil_div(norm.bytes / norm.row_bytes, ctx.blocks()) * norm.row_bytes;
  const std::uint64_t at = min_of(ctx.block() * share, norm.bytes);
  const LayerNorm own = norm.part(at, min_of(norm.bytes - at, share));
  with_norm_codec<Ctx>(norm.element, [&]<class Codec>(Codec) TUTTI_INLINE {
    const auto run = [&]<class Unit>(Unit) TUTTI_INLINE {
      RowNorm<Ctx, Codec, Unit, true>(ctx, own, {ctx, own}).run([](std::uint64_t /*offset*/, Unit) {});
    };
    if (norm.row_bytes % sizeof(typename Ctx::Pack) == 0) return run(typename Ctx::Pack{});
    run(typename Codec::Stored{});
  });
}

}  // namespace tutti
