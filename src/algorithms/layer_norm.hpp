// LayerNorm of rows that have been summed. It involves no other rank.
//
// A crew of lanes takes a row, and passes over it three times: for its mean, for its variance and to store
// it. The later passes find it in cache, so no width is too great.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/arithmetic.hpp"
#include "device/overlap_work.hpp"
#include "support/math.hpp"

namespace tutti {

/// Calls `body(codec)` for one of the few types that are normalised.
template <Context Ctx, class Body>
TUTTI_DEVICE void with_norm_codec(Element element, Body body) {
  if (element == Element::kHalf) return body(HalfCodec<Ctx>{});
  if (element == Element::kBfloat16) return body(Bfloat16Codec{});
  body(NativeCodec<float, std::uint32_t>{});
}

/// A lane takes one Unit at a time: a pack, or an element where rows are not whole packs.
template <Context Ctx, class Codec, class Unit>
class RowNorm {
 public:
  /// `table` is shared by the block, and has a place for each lane.
  TUTTI_DEVICE RowNorm(Ctx& ctx, const LayerNorm& norm, float* table)
      : ctx_(ctx), norm_(norm), table_(table), crew_(lesser(ctx.lanes(), LayerNorm::kCrew)) {}

  /// Takes all rows. `pass_on(offset, unit)` sees each result. All lanes must call this together.
  template <class PassOn>
  TUTTI_DEVICE void run(PassOn pass_on) const {
    const auto all_rows = [&]() TUTTI_INLINE {
      const std::uint64_t stride = std::uint64_t{ctx_.lanes() / crew_} * norm_.row_bytes;
      TUTTI_NO_UNROLL
      for (std::uint64_t first = 0; first < norm_.bytes; first += stride) {
        normalise(first + std::uint64_t{ctx_.lane() / crew_} * norm_.row_bytes, pass_on);
      }
    };
    if constexpr (Ctx::kSerial) {
      ctx_.vectorised(all_rows);
    } else {
      all_rows();
    }
  }

 private:
  using Stored = typename Codec::Stored;
  static constexpr std::size_t kCount = sizeof(Unit) / sizeof(Stored);
  using Codes = std::array<Stored, kCount>;
  using Values = std::array<float, kCount>;

  /// `row` is an offset. A crew whose row lies past the end only keeps the barriers matched.
  template <class PassOn>
  TUTTI_DEVICE void normalise(std::uint64_t row, PassOn& pass_on) const {
    const float mean = average(row, [](float value) { return value; });
    const float variance = average(row, [mean](float value) { return (value - mean) * (value - mean); });
    const float inverse = 1 / std::sqrt(variance + norm_.epsilon);
    for_each_unit(row, [&](std::uint32_t at) TUTTI_INLINE {
      const Values values = input(row, at);
      const Values scale = load(norm_.scale, at);
      const Values shift = load(norm_.shift, at);
      Codes codes;
      TUTTI_UNROLL
      for (std::size_t i = 0; i < kCount; ++i)
        codes[i] = Codec::narrow((values[i] - mean) * inverse * scale[i] + shift[i]);
      const auto result = std::bit_cast<Unit>(codes);
      ctx_.template store<Place::kWindow>(norm_.out + row + at, result);
      pass_on(row + at, result);
    });
  }

  /// Of `term(value)`, over the row. The whole crew gets it.
  template <class Term>
  [[nodiscard]] TUTTI_DEVICE float average(std::uint64_t row, Term term) const {
    Values totals{};
    for_each_unit(row, [&](std::uint32_t at) TUTTI_INLINE {
      const Values values = input(row, at);
      TUTTI_UNROLL
      for (std::size_t i = 0; i < kCount; ++i) totals[i] += term(values[i]);
    });
    float own = 0;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) own += totals[i];

    table_[ctx_.lane()] = own;
    ctx_.barrier();
    float total = 0;
    const float* of_crew = table_ + (ctx_.lane() & ~(crew_ - 1));
    for (std::uint32_t lane = 0; lane < crew_; ++lane) total += of_crew[lane];
    ctx_.barrier();  // before the table is written again
    const std::uint32_t columns = norm_.row_bytes / std::uint32_t{sizeof(Stored)};
    return total / static_cast<float>(columns);
  }

  template <class Body>
  TUTTI_DEVICE void for_each_unit(std::uint64_t row, Body body) const {
    constexpr std::uint32_t kSize = sizeof(Unit);
    if (row >= norm_.bytes) return;
    TUTTI_NO_UNROLL
    for (std::uint32_t at = (ctx_.lane() & (crew_ - 1)) * kSize; at < norm_.row_bytes; at += crew_ * kSize)
      body(at);
  }

  [[nodiscard]] TUTTI_DEVICE Values input(std::uint64_t row, std::uint32_t at) const {
    Values values = load(norm_.sum, row + at);
    const Values bias = load(norm_.bias, at);
    const Values residual = load(norm_.residual, row + at);
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) values[i] = values[i] + bias[i] + residual[i];
    return values;
  }

  /// Zeros if there is no buffer. It is kept in cache, like a window.
  [[nodiscard]] TUTTI_DEVICE Values load(const std::byte* buffer, std::uint64_t at) const {
    const Unit unit = buffer != nullptr ? ctx_.template load<Place::kWindow, Unit>(buffer + at) : Unit{};
    const auto codes = std::bit_cast<Codes>(unit);
    Values values;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) values[i] = Codec::widen(codes[i]);
    return values;
  }

  Ctx& ctx_;
  const LayerNorm norm_;
  float* table_;
  std::uint32_t crew_;
};

/// The kernel that follows an ordinary all-reduce. The blocks share out the rows evenly.
template <Context Ctx>
TUTTI_DEVICE void run_layer_norm(Ctx& ctx, const LayerNorm& norm, float* table) {
  const std::uint64_t share = ceil_div(norm.bytes / norm.row_bytes, ctx.blocks()) * norm.row_bytes;
  const std::uint64_t at = lesser(ctx.block() * share, norm.bytes);
  const LayerNorm own = norm.part(at, lesser(norm.bytes - at, share));
  with_norm_codec<Ctx>(norm.element, [&]<class Codec>(Codec) TUTTI_INLINE {
    const auto keep = [](std::uint64_t /*offset*/, auto /*unit*/) {};
    if (norm.row_bytes % sizeof(typename Ctx::Pack) == 0) {
      RowNorm<Ctx, Codec, typename Ctx::Pack>(ctx, own, table).run(keep);
    } else {
      RowNorm<Ctx, Codec, typename Codec::Stored>(ctx, own, table).run(keep);
    }
  });
}

}  // namespace tutti
