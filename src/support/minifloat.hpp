// Conversions between float and the narrow formats. Written without branches, so that loops over
// them vectorise, and without float denormals, so that flush-to-zero modes do not change results.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace tutti {

/// The fp8 encodings: OCP's, and the "finite, NaN as unsigned zero" pair of older AMD GPUs.
enum class Fp8 : std::uint8_t { kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz };

inline constexpr std::uint32_t kFloatInfinity = 0x7f800000;
inline constexpr std::uint32_t kFloatNan = 0x7fc00000;

constexpr std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
constexpr float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }

using FloatPair = std::array<float, 2>;

/// A float format with a smaller exponent range than fp32. The last four fields are bit patterns in it.
struct Minifloat {
  std::uint32_t sign_shift;
  std::uint32_t mantissa_bits;
  std::uint32_t bias;
  std::uint32_t largest;   ///< the largest finite magnitude
  std::uint32_t overflow;  ///< the result for a finite value beyond `largest`
  std::uint32_t infinity;  ///< equals `largest` if the format has no infinity
  std::uint32_t nan;

  [[nodiscard]] constexpr float widen(std::uint32_t code) const {
    const std::uint32_t magnitude = code & ((1U << sign_shift) - 1);
    const std::uint32_t normal = (magnitude << (23 - mantissa_bits)) + rebias();
    const float subnormal = float_of(normal + (1U << 23)) - float_of(smallest_normal());
    std::uint32_t bits = magnitude >> mantissa_bits == 0 ? bits_of(subnormal) : normal;
    const std::uint32_t special = magnitude == infinity ? kFloatInfinity : kFloatNan;
    bits = magnitude > largest ? special : bits;
    bits = code == nan ? kFloatNan : bits;
    return float_of(bits | (code >> sign_shift << 31));
  }

  /// Rounds to nearest, ties to even.
  [[nodiscard]] constexpr std::uint32_t narrow(float value) const {
    const std::uint32_t magnitude = bits_of(value) & 0x7fffffff;
    const std::uint32_t dropped = 23 - mantissa_bits;
    const std::uint32_t half = (1U << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1);
    const std::uint32_t normal = (magnitude - rebias() + half) >> dropped;
    // Adding a float whose ULP equals the subnormal step makes the FPU do the rounding.
    const std::uint32_t anchor = smallest_normal() + (dropped << 23);
    const std::uint32_t subnormal = bits_of(float_of(magnitude) + float_of(anchor)) - anchor;

    std::uint32_t code = magnitude < smallest_normal() ? subnormal : normal;
    code = code > overflow ? overflow : code;
    code = magnitude == kFloatInfinity ? infinity : code;
    code |= bits_of(value) >> 31 << sign_shift;
    code = code == nan ? 0 : code;  // FNUZ has no negative zero: that code is its NaN
    return magnitude > kFloatInfinity ? nan : code;
  }

  [[nodiscard]] constexpr std::uint32_t rebias() const { return (127 - bias) << 23; }
  [[nodiscard]] constexpr std::uint32_t smallest_normal() const { return rebias() + (1U << 23); }
};

constexpr Minifloat half_format() { return {15, 10, 15, 0x7bff, 0x7c00, 0x7c00, 0x7fff}; }

/// fp8 saturates, as the vendors' own conversions do.
constexpr Minifloat fp8_format(Fp8 encoding) {
  switch (encoding) {
    case Fp8::kE4M3:
      return {7, 3, 7, 0x7e, 0x7e, 0x7e, 0x7f};
    case Fp8::kE5M2:
      return {7, 2, 15, 0x7b, 0x7b, 0x7c, 0x7f};
    case Fp8::kE4M3Fnuz:
      return {7, 3, 8, 0x7f, 0x7f, 0x7f, 0x80};
    case Fp8::kE5M2Fnuz:
      break;
  }
  return {7, 2, 16, 0x7f, 0x7f, 0x7f, 0x80};
}

// Two fp8 codes at once, as GPUs convert them. The first is in the low byte.
constexpr FloatPair widen_fp8_pair(const Minifloat& format, std::uint16_t codes) {
  return {format.widen(codes & 0xffU), format.widen(codes >> 8U)};
}
constexpr std::uint16_t narrow_fp8_pair(const Minifloat& format, FloatPair values) {
  return static_cast<std::uint16_t>(format.narrow(values[0]) | format.narrow(values[1]) << 8);
}

constexpr float widen_bfloat16(std::uint16_t code) { return float_of(std::uint32_t{code} << 16); }

constexpr std::uint16_t narrow_bfloat16(float value) {
  const std::uint32_t bits = bits_of(value);
  const std::uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return static_cast<std::uint16_t>((bits & 0x7fffffff) > kFloatInfinity ? 0x7fff : rounded);
}

}  // namespace tutti
