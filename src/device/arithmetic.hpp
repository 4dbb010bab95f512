// Typed accumulation. with_math() instantiates its body for every type and operator, so callers wrap only the
// reduce loop in it.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "device/context.hpp"
#include "layout/work.hpp"
#include "support/minifloat.hpp"
#include "support/portable.hpp"

namespace tutti {

// A codec converts between an element as it is stored and the type in which it accumulates.

template <class T, class Bits = T>
struct NativeCodec {
  using Stored = Bits;
  using Accumulator = T;
  static TUTTI_DEVICE Accumulator widen(Stored code) { return std::bit_cast<Accumulator>(code); }
  static TUTTI_DEVICE Stored narrow(Accumulator value) { return std::bit_cast<Stored>(value); }
};

template <Context Ctx>
struct Fp8Codec {
  using Stored = std::uint8_t;
  using Accumulator = float;
  [[nodiscard]] TUTTI_DEVICE Accumulator widen(Stored code) const { return widen_pair(code)[0]; }
  [[nodiscard]] TUTTI_DEVICE Stored narrow(Accumulator value) const {
    return static_cast<Stored>(narrow_pair({value, 0}));
  }
  [[nodiscard]] TUTTI_DEVICE FloatPair widen_pair(std::uint16_t codes) const {
    return Ctx::widen_fp8_pair(format, codes);
  }
  [[nodiscard]] TUTTI_DEVICE std::uint16_t narrow_pair(FloatPair values) const {
    return Ctx::narrow_fp8_pair(format, values);
  }
  Minifloat format;
};

template <Context Ctx>
struct HalfCodec {
  using Stored = std::uint16_t;
  using Accumulator = float;
  static TUTTI_DEVICE Accumulator widen(Stored code) { return Ctx::widen_half(code); }
  static TUTTI_DEVICE Stored narrow(Accumulator value) { return Ctx::narrow_half(value); }
};

template <Context Ctx>
struct Bfloat16Codec {
  using Stored = std::uint16_t;
  using Accumulator = float;
  static TUTTI_DEVICE Accumulator widen(Stored code) { return widen_bfloat16(code); }
  static TUTTI_DEVICE Stored narrow(Accumulator value) { return Ctx::narrow_bfloat16(value); }
};

/// One operator on one type, applied to one element, or to all in a word or a pack.
template <class Codec, Operator kOp>
class Math {
 public:
  using Stored = typename Codec::Stored;
  using Accumulator = typename Codec::Accumulator;
  template <class Unit>
  using Total = std::array<Accumulator, sizeof(Unit) / sizeof(Stored)>;

  static constexpr bool kWeighted = kOp == Operator::kWeightedSum;

  TUTTI_DEVICE Math(Codec codec, Arithmetic arithmetic) : codec_(codec), arithmetic_(arithmetic) {}

  [[nodiscard]] TUTTI_DEVICE Accumulator weight(std::uint64_t bits) const {
    return codec_.widen(static_cast<Stored>(bits));
  }

  [[nodiscard]] TUTTI_DEVICE Accumulator identity() const {
    if constexpr (kOp == Operator::kProduct) {
      return 1;
    } else if constexpr (kOp != Operator::kMinMax) {
      return static_cast<Accumulator>(-Accumulator{0});  // -0 + x is x, even where x is -0
    } else if constexpr (kInteger) {
      return static_cast<Accumulator>(~order_mask());
    } else {
      return std::numeric_limits<Accumulator>::quiet_NaN();
    }
  }

  [[nodiscard]] TUTTI_DEVICE Accumulator add_one(Accumulator total, Stored code, Accumulator weight) const {
    return reduce(total, codec_.widen(code), weight);
  }

  /// Adds a partial result, whose weights are already applied.
  [[nodiscard]] TUTTI_DEVICE Accumulator merge_one(Accumulator total, Accumulator partial) const {
    return reduce(total, partial, 1);
  }

  [[nodiscard]] TUTTI_DEVICE Stored finish_one(Accumulator total) const {
    if constexpr (kWeighted) {
      if (arithmetic_.divisor != 1) total = divide(total);
    }
    return codec_.narrow(total);
  }

  template <class Unit>
  [[nodiscard]] TUTTI_DEVICE Total<Unit> start() const {
    Total<Unit> total;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < total.size(); ++i) total[i] = identity();
    return total;
  }

  template <class Unit>
  TUTTI_DEVICE void add(Total<Unit>& total, Unit unit, Accumulator weight) const {
    const auto codes = std::bit_cast<Codes<Unit>>(unit);
    TUTTI_UNROLL
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if constexpr (kConvertsPairs) {
        const FloatPair values = codec_.widen_pair(codes[i]);
        total[2 * i] = reduce(total[2 * i], values[0], weight);
        total[2 * i + 1] = reduce(total[2 * i + 1], values[1], weight);
      } else {
        total[i] = add_one(total[i], codes[i], weight);
      }
    }
  }

  /// Applies the divisor and rounds to the stored type.
  template <class Unit>
  [[nodiscard]] TUTTI_DEVICE Unit finish(Total<Unit> total) const {
    if constexpr (kWeighted) {
      if (arithmetic_.divisor != 1) {
        TUTTI_UNROLL
        for (std::size_t i = 0; i < total.size(); ++i) total[i] = divide(total[i]);
      }
    }
    Codes<Unit> codes;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if constexpr (kConvertsPairs) {
        codes[i] = codec_.narrow_pair({total[2 * i], total[2 * i + 1]});
      } else {
        codes[i] = codec_.narrow(total[i]);
      }
    }
    return std::bit_cast<Unit>(codes);
  }

 private:
  static constexpr bool kConvertsPairs = requires { &Codec::widen_pair; };
  using Code = std::conditional_t<kConvertsPairs, std::uint16_t, Stored>;  ///< what one conversion takes
  template <class Unit>
  using Codes = std::array<Code, sizeof(Unit) / sizeof(Code)>;

  static constexpr bool kInteger = std::is_integral_v<Accumulator>;

  [[nodiscard]] TUTTI_DEVICE Accumulator sign_bit() const {
    return static_cast<Accumulator>(Accumulator{arithmetic_.is_signed} << (8 * sizeof(Accumulator) - 1));
  }

  /// XOR with this mask turns a signed or unsigned minimum or maximum into an unsigned minimum.
  [[nodiscard]] TUTTI_DEVICE Accumulator order_mask() const {
    return static_cast<Accumulator>(arithmetic_.maximum ? ~sign_bit() : sign_bit());
  }

  [[nodiscard]] TUTTI_DEVICE Accumulator reduce(Accumulator total, Accumulator value,
                                                [[maybe_unused]] Accumulator weight) const {
    if constexpr (kOp == Operator::kSum) {
      return static_cast<Accumulator>(total + value);
    } else if constexpr (kOp == Operator::kWeightedSum) {
      return static_cast<Accumulator>(total + value * weight);
    } else if constexpr (kOp == Operator::kProduct) {
      return static_cast<Accumulator>(total * value);
    } else if constexpr (kInteger) {
      const Accumulator mask = order_mask();
      return static_cast<Accumulator>(value ^ mask) < static_cast<Accumulator>(total ^ mask) ? value : total;
    } else {  // as fmin and fmax: a NaN loses to any number
      const Accumulator direction = arithmetic_.maximum ? -1 : 1;
      const Accumulator best = value * direction < total * direction ? value : total;
      return total == total ? best : value;
    }
  }

  [[nodiscard]] TUTTI_DEVICE Accumulator divide(Accumulator total) const {
    if constexpr (kInteger) {  // towards zero
      const bool negative = (total & sign_bit()) != 0;
      const auto magnitude = static_cast<Accumulator>(negative ? -total : total);
      const auto quotient = static_cast<Accumulator>(magnitude / std::uint32_t{arithmetic_.divisor});
      return static_cast<Accumulator>(negative ? -quotient : quotient);
    } else {
      constexpr Accumulator kUnit = sizeof(Stored) == 1 ? 1 : 0x1p-16;
      return total / (static_cast<Accumulator>(arithmetic_.divisor) * kUnit);
    }
  }

  Codec codec_;
  Arithmetic arithmetic_;
};

template <class Codec, class Body>
TUTTI_DEVICE void with_operator(Codec codec, Arithmetic arithmetic, Body& body) {
  switch (arithmetic.op) {
    case Operator::kSum:
      return body(Math<Codec, Operator::kSum>(codec, arithmetic));
    case Operator::kWeightedSum:
      return body(Math<Codec, Operator::kWeightedSum>(codec, arithmetic));
    case Operator::kProduct:
      return body(Math<Codec, Operator::kProduct>(codec, arithmetic));
    case Operator::kMinMax:
      return body(Math<Codec, Operator::kMinMax>(codec, arithmetic));
  }
}

template <Context Ctx, class Body>
TUTTI_DEVICE void with_any_math(Arithmetic arithmetic, Body& body) {
  switch (arithmetic.element) {
    case Element::kU8:
      return with_operator(NativeCodec<std::uint8_t>{}, arithmetic, body);
    case Element::kU32:
      return with_operator(NativeCodec<std::uint32_t>{}, arithmetic, body);
    case Element::kU64:
      return with_operator(NativeCodec<std::uint64_t>{}, arithmetic, body);
    case Element::kFp8:
      return with_operator(Fp8Codec<Ctx>{fp8_format(arithmetic.fp8)}, arithmetic, body);
    case Element::kHalf:
      return with_operator(HalfCodec<Ctx>{}, arithmetic, body);
    case Element::kBfloat16:
      return with_operator(Bfloat16Codec<Ctx>{}, arithmetic, body);
    case Element::kFloat:
      return with_operator(NativeCodec<float, std::uint32_t>{}, arithmetic, body);
    case Element::kDouble:
      return with_operator(NativeCodec<double, std::uint64_t>{}, arithmetic, body);
  }
}

/// Has only the sums that specialized kernels support. Any other `arithmetic` belongs to a broadcast, whose
/// single source passes through unchanged.
template <Context Ctx, class Body>
TUTTI_DEVICE void with_specialized_math(Arithmetic arithmetic, Body& body) {
  arithmetic.divisor = 1;  // already 1: these types need no division at 2, 4 or 8 ranks
  const auto with_codec = [&]<class Codec>(Codec codec) TUTTI_INLINE {
    if (arithmetic.op == Operator::kSum) return body(Math<Codec, Operator::kSum>(codec, arithmetic));
    body(Math<Codec, Operator::kWeightedSum>(codec, arithmetic));
  };
  if (arithmetic.element == Element::kFloat) return with_codec(NativeCodec<float, std::uint32_t>{});
  if (arithmetic.element == Element::kBfloat16) return with_codec(Bfloat16Codec<Ctx>{});
  if (arithmetic.element == Element::kHalf) return with_codec(HalfCodec<Ctx>{});
  body(Math<NativeCodec<std::uint32_t>, Operator::kSum>({}, arithmetic));
}

/// Calls `body(math)` with the Math that `arithmetic` names.
template <Context Ctx, class Body>
TUTTI_DEVICE void with_math(Arithmetic arithmetic, Body body) {
  if constexpr (kSpecialized<Ctx>) {
    with_specialized_math<Ctx>(arithmetic, body);
  } else {
    with_any_math<Ctx>(arithmetic, body);
  }
}

}  // namespace tutti
