// The arithmetic of LayerNorm and RMSNorm on one Unit of a row. Every kernel that normalises uses it, so all
// give the same bits.
//
// A row's statistic is summed in one binary tree over its packs: first those half a row apart, last adjacent
// ones. The tree is the same however many threads share the row, so its bits do not depend on the batch.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "device/context.hpp"
#include "layout/epilogue.hpp"
#include "support/portable.hpp"

namespace tutti {

/// Combines each value of the first half with its counterpart in the second, and repeats that until one is
/// left. kCount is a power of two.
template <std::size_t kCount, class Combine>
TUTTI_DEVICE float reduce_by_halves(const std::array<float, kCount>& values, Combine combine) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    std::array<float, kCount / 2> halved;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < halved.size(); ++i) halved[i] = combine(values[i], values[i + halved.size()]);
    return reduce_by_halves(halved, combine);
  }
}

/// group_reduce(value, group, combine) combines `value` over `group` consecutive threads in the order of
/// reduce_by_halves(), and returns the result to each of them. Combining with 0 must change nothing. It is a
/// block barrier.
template <class Ctx>
concept NormContext = Context<Ctx> && requires(Ctx ctx, float (*combine)(float, float)) {
  { ctx.group_reduce(0.0F, 1U, combine) } -> std::same_as<float>;
};

template <EpilogueKind kKind, class Codec, class Unit>
struct NormMath {
  static constexpr bool kRms = kKind == EpilogueKind::kRmsNorm;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a Unit may be one element
  static constexpr std::size_t kCount = sizeof(Unit) / sizeof(typename Codec::Stored);
  using Codes = std::array<typename Codec::Stored, kCount>;
  using Values = std::array<float, kCount>;

  /// RMSNorm normalises the new residual as it is stored.
  struct Operands {
    std::conditional_t<kRms, Unit, Values> input;
    Unit weight;
    Unit shift;
  };

  /// Of a whole row.
  struct Statistics {
    float mean = 0;
    float inverse = 0;  ///< of the standard deviation, or of the root mean square
  };

  /// An absent residual or shift is all zeros.
  static TUTTI_DEVICE Operands operands(const Epilogue& norm, Unit sum, Unit bias, Unit residual, Unit weight,
                                        Unit shift) {
    Values input = widen(sum);
    if (norm.bias != nullptr) add(input, widen(bias));
    add(input, widen(residual));
    if constexpr (kRms) {
      return {narrow(input), weight};
    } else {
      return {input, weight, shift};
    }
  }

  static TUTTI_DEVICE Values squared_deviations(const Operands& operands, float mean) {
    Values values = widen(operands.input);
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) values[i] = (values[i] - mean) * (values[i] - mean);
    return values;
  }

  static TUTTI_DEVICE float mean_of(const Epilogue& norm, float row_total) {
    const std::uint32_t columns = norm.row_bytes / std::uint32_t{sizeof(typename Codec::Stored)};
    return row_total / static_cast<float>(columns);
  }

  /// Statistics::inverse, from the row's total of squared_deviations().
  static TUTTI_DEVICE float inverse_of(const Epilogue& norm, float row_total) {
    return 1 / std::sqrt(mean_of(norm, row_total) + norm.epsilon);
  }

  static TUTTI_DEVICE Values result(const Epilogue& norm, const Operands& operands, Statistics row) {
    Values values = widen(operands.input);
    const Values weight = widen(operands.weight);
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i)
      values[i] = (values[i] - row.mean) * row.inverse * (kRms ? weight[i] + norm.weight_offset : weight[i]);
    if constexpr (!kRms) add(values, widen(operands.shift));
    return values;
  }

  static TUTTI_DEVICE Values widen(const Values& values) { return values; }
  static TUTTI_DEVICE Values widen(Unit unit) {
    const auto codes = std::bit_cast<Codes>(unit);
    Values values;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) values[i] = Codec::widen(codes[i]);
    return values;
  }

  static TUTTI_DEVICE Unit narrow(const Values& values) {
    Codes codes;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) codes[i] = Codec::narrow(values[i]);
    return std::bit_cast<Unit>(codes);
  }

  static TUTTI_DEVICE void add(Values& values, const Values& terms) {
    TUTTI_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) values[i] += terms[i];
  }
};

}  // namespace tutti
