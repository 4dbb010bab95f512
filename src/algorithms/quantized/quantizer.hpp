// Converts a quantization block between fp32 values and integer codes with a scale.
//
// The scale is the block's largest finite magnitude, rounded up to a bfloat16, so it covers the whole range
// of fp32. A value becomes the nearest of the steps from -levels to levels, where `levels` steps are the
// scale. Its code is that step plus levels + 1, which leaves code 0 unused.
//
// A block with a NaN or an infinity has kNonFinite set in its scale. In such a block code 0 is NaN, the two
// outermost steps are the infinities, and the scale is levels - 1 steps.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "layout/quantized_work.hpp"
#include "support/math.hpp"
#include "support/minifloat.hpp"
#include "support/portable.hpp"

namespace tutti {

using BlockValues = std::array<float, Quantization::kBlockElements>;

struct QuantizedBlock {
  static constexpr std::size_t kWords = Quantization::kBlockElements / 4;

  /// A byte for each code. Consecutive elements are in consecutive words, which lets a CPU vectorise.
  std::array<std::uint32_t, kWords> codes;
  Quantization::Scale scale;
};

class Quantizer {
 public:
  TUTTI_DEVICE explicit Quantizer(Quantization quantization)
      : levels_(static_cast<float>(quantization.levels())), largest_(quantization.largest) {}

  /// A value beyond the element type's range counts as infinite.
  [[nodiscard]] TUTTI_DEVICE QuantizedBlock quantize(const BlockValues& values) const {
    QuantizedBlock block;
    block.scale = choose_scale(values);
    // A tiny scale has no finite reciprocal, so it and the values are first multiplied by a power of two.
    const float scale = scale_of(block);
    const float boost = scale < 0x1p-64F ? 0x1p64F : 1;
    const float steps_per_unit = scale != 0 ? levels_of(block) / (scale * boost) : 0;
    const auto steps = [&](float value) { return value * boost * steps_per_unit; };
    const auto steps_of_any = [&](float value) {
      const float infinite = value < 0 ? -levels_ : levels_;
      const float non_finite = magnitude_of(value) > kFloatInfinity ? -zero_code() : infinite;
      return is_finite(magnitude_of(value)) ? steps(value) : non_finite;
    };
    block.codes = has_non_finite(block) ? encode(values, steps_of_any) : encode(values, steps);
    return block;
  }

  [[nodiscard]] TUTTI_DEVICE BlockValues dequantize(const QuantizedBlock& block) const {
    // Steps become a fraction of the scale first. The size of one step could underflow.
    const float fraction_per_step = 1 / levels_of(block);
    const float scale = scale_of(block);
    const auto value = [&](float steps) { return steps * fraction_per_step * scale; };
    const auto value_of_any = [&](float steps) {
      const float non_finite = steps < -levels_ ? float_of(kFloatNan) : steps * float_of(kFloatInfinity);
      return magnitude_of(steps) < bits_of(levels_) ? value(steps) : non_finite;
    };
    return has_non_finite(block) ? decode(block, value_of_any) : decode(block, value);
  }

 private:
  static constexpr std::size_t kWords = QuantizedBlock::kWords;
  static constexpr Quantization::Scale kNonFinite = 0x8000;  ///< the sign bit
  /// From this float on, floats are 1 apart. Adding it rounds to an integer, which the low bits then hold.
  static constexpr float kIntegerAnchor = 0x1.8p23F;

  /// Magnitudes are compared as integers, among which NaN is the largest.
  static TUTTI_DEVICE std::uint32_t magnitude_of(float value) { return bits_of(value) & 0x7fffffff; }
  [[nodiscard]] TUTTI_DEVICE bool is_finite(std::uint32_t magnitude) const {
    return magnitude <= bits_of(largest_);
  }

  [[nodiscard]] TUTTI_DEVICE Quantization::Scale choose_scale(const BlockValues& values) const {
    std::uint32_t any = 0;
    std::uint32_t finite = 0;
    TUTTI_UNROLL
    for (const float value : values) {
      const std::uint32_t magnitude = magnitude_of(value);
      any = magnitude > any ? magnitude : any;
    }
    if (is_finite(any)) return round_up_to_scale(any);
    TUTTI_UNROLL
    for (const float value : values) {
      const std::uint32_t magnitude = is_finite(magnitude_of(value)) ? magnitude_of(value) : 0;
      finite = magnitude > finite ? magnitude : finite;
    }
    return round_up_to_scale(finite) | kNonFinite;
  }
  static TUTTI_DEVICE Quantization::Scale round_up_to_scale(std::uint32_t magnitude) {
    return static_cast<Quantization::Scale>((magnitude + 0xffff) >> 16);
  }

  static TUTTI_DEVICE bool has_non_finite(const QuantizedBlock& block) {
    return (block.scale & kNonFinite) != 0;
  }
  /// Rounding up may have left the element type's range.
  [[nodiscard]] TUTTI_DEVICE float scale_of(const QuantizedBlock& block) const {
    return min_of(float_of(magnitude_of(widen_bfloat16(block.scale))), largest_);
  }
  [[nodiscard]] TUTTI_DEVICE float levels_of(const QuantizedBlock& block) const {
    return has_non_finite(block) ? levels_ - 1 : levels_;
  }

  [[nodiscard]] TUTTI_DEVICE float zero_code() const { return levels_ + 1; }

  template <class ToSteps>
  [[nodiscard]] TUTTI_DEVICE std::array<std::uint32_t, kWords> encode(const BlockValues& values,
                                                                      ToSteps to_steps) const {
    std::array<std::uint32_t, kWords> codes{};
    TUTTI_UNROLL
    for (std::size_t byte = 0; byte < 4; ++byte) {
      TUTTI_UNROLL
      for (std::size_t word = 0; word < kWords; ++word) {
        const float anchored = to_steps(values[byte * kWords + word]) + (kIntegerAnchor + zero_code());
        codes[word] |= (bits_of(anchored) & 0xff) << 8 * byte;
      }
    }
    return codes;
  }

  template <class FromSteps>
  [[nodiscard]] TUTTI_DEVICE BlockValues decode(const QuantizedBlock& block, FromSteps from_steps) const {
    BlockValues values;
    TUTTI_UNROLL
    for (std::size_t byte = 0; byte < 4; ++byte) {
      TUTTI_UNROLL
      for (std::size_t word = 0; word < kWords; ++word) {
        const float anchored = float_of(bits_of(kIntegerAnchor) | (block.codes[word] >> 8 * byte & 0xff));
        values[byte * kWords + word] = from_steps(anchored - (kIntegerAnchor + zero_code()));
      }
    }
    return values;
  }

  float levels_;
  float largest_;
};

}  // namespace tutti
