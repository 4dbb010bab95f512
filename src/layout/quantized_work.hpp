// The work descriptor of the kernel behind include/tutti/quantized.h.
#pragma once

#include <cstdint>

#include "layout/work.hpp"

namespace tutti {

/// Elements are sent in quantization blocks: a code of `bits` bits for each element, and one scale.
struct Quantization {
  static constexpr std::uint32_t kBlockElements = 32;
  using Scale = std::uint16_t;

  std::uint32_t bits = 8;
  float largest = 0;  ///< the element type's largest finite value

  /// With two ranks, one-shot sends no more bytes than two-shot.
  static constexpr bool is_one_shot(int ranks) { return ranks == 2; }

  /// The steps from zero to the scale.
  [[nodiscard]] constexpr std::uint32_t levels() const { return (1U << (bits - 1)) - 1; }
  [[nodiscard]] constexpr std::uint32_t code_bytes() const { return kBlockElements * bits / 8; }
  [[nodiscard]] constexpr std::uint32_t sent_bytes() const { return code_bytes() + sizeof(Scale); }
};

/// Work::piece counts bytes of the user's buffer, and Work::variant is one-shot-bulk or two-shot-bulk.
struct QuantizedAllReduce {
  Work work;
  Quantization quantization;
  std::uint32_t piece_blocks = 0;  ///< the quantization blocks in a piece
};

}  // namespace tutti
