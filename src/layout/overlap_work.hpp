// The work descriptors of the kernels behind include/tutti/overlap.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "layout/work.hpp"
#include "support/math.hpp"

namespace tutti {

/// out = LayerNorm(sum + bias + residual) * scale + shift, for each row.
struct LayerNorm {
  static constexpr std::uint32_t kMinRowThreads = Grid::kWarpSize;

  std::byte* sum = nullptr;
  std::byte* out = nullptr;
  const std::byte* residual = nullptr;  ///< optional, like `bias` and `shift`
  const std::byte* bias = nullptr;
  const std::byte* scale = nullptr;
  const std::byte* shift = nullptr;
  std::uint64_t bytes = 0;
  std::uint32_t row_bytes = 0;
  float epsilon = 0;
  Element element = Element::kFloat;

  /// The threads that share a row: one per 16 bytes, up to the block size. The number of blocks plays no
  /// part, so results are bitwise reproducible.
  [[nodiscard]] constexpr std::uint32_t threads_per_row(std::uint32_t threads) const {
    std::uint32_t size = kMinRowThreads;
    while (size < threads && size * 16 < row_bytes) size *= 2;
    return min_of(size, threads);
  }

  /// Whether each thread gets at most 16 bytes of a row.
  [[nodiscard]] constexpr bool is_narrow(std::uint32_t threads) const { return row_bytes <= threads * 16; }

  /// The same operation on the `length` bytes at offset `at`, which must be whole rows.
  [[nodiscard]] constexpr LayerNorm rows_at(std::uint64_t at, std::uint64_t length) const {
    return {sum + at, out + at,  residual != nullptr ? residual + at : nullptr,
            bias,     scale,     shift,
            length,   row_bytes, epsilon,
            element};
  }
};

/// An all-reduce from `norm.sum` to `norm.out`, whose pieces are whole rows.
struct AllReduceNorm {
  Work work;
  LayerNorm norm;
};

/// Waits until the application's kernel has reported `elements` elements as stored (include/tutti/tiles.h).
struct TileWait {
  std::uint64_t* stored = nullptr;
  std::uint64_t elements = 0;
};

}  // namespace tutti
