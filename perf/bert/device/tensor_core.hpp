// NVIDIA's warp-wide matrix instructions, from compute capability 8.0.
//
// They work on 8 by 8 tiles. Lane l holds row l / 4 of a tile, columns 2 * (l % 4) and 2 * (l % 4) + 1: two
// 16-bit elements in a word, or two floats.
#pragma once

#include <cstdint>
#include <type_traits>

#include "bert/device/gpu.hpp"

namespace tutti::bert {

inline constexpr int kFirstTensorCoreTarget = 80;

struct FourTiles {
  std::uint32_t tile[4];
};

/// 16 by 8 floats: the upper tile and the lower.
struct Accumulator {
  float at[2][2];
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define TUTTI_TENSOR_CORE_ASM(...) __trap()
#else
#define TUTTI_TENSOR_CORE_ASM(...) asm volatile(__VA_ARGS__)
#endif

/// Loads four tiles from shared memory. Lane l passes the address of row l % 8 of tile l / 8.
template <bool kTransposed>
TUTTI_DEVICE FourTiles load_tiles(const void* row) {
  [[maybe_unused]] const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(row));
  FourTiles loaded{};
#define TUTTI_LDMATRIX(modifier)                                                                             \
  TUTTI_TENSOR_CORE_ASM(                                                                                     \
      "ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(loaded.tile[0]), \
      "=r"(loaded.tile[1]), "=r"(loaded.tile[2]), "=r"(loaded.tile[3]) : "r"(address) : "memory")
  if constexpr (kTransposed) {
    TUTTI_LDMATRIX(".trans");
  } else {
    TUTTI_LDMATRIX("");
  }
#undef TUTTI_LDMATRIX
  return loaded;
}

/// c += a * b. The tiles of `a`, which is 16 by 16, are upper left, lower left, upper right and lower right.
/// `b` is 16 by 8, and comes as the transposes of its upper and lower tile.
template <class T>
TUTTI_DEVICE void multiply_add(Accumulator& c, const FourTiles& a, std::uint32_t upper, std::uint32_t lower) {
#define TUTTI_MMA(type)                                                                                      \
  TUTTI_TENSOR_CORE_ASM(                                                                                     \
      "mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c.at[0][0]),             \
      "+f"(c.at[0][1]), "+f"(c.at[1][0]), "+f"(c.at[1][1]) : "r"(a.tile[0]), "r"(a.tile[1]), "r"(a.tile[2]), \
      "r"(a.tile[3]), "r"(upper), "r"(lower))
  if constexpr (std::is_same_v<T, Half>) {
    TUTTI_MMA("f16");
  } else {
    TUTTI_MMA("bf16");
  }
#undef TUTTI_MMA
}

#undef TUTTI_TENSOR_CORE_ASM

/// Packs two floats into the word of two 16-bit elements that a lane holds of a tile.
template <class T>
TUTTI_DEVICE std::uint32_t narrow_pair(float left, float right) {
  std::uint32_t word = 0;
  if constexpr (std::is_same_v<T, Half>) {
    const __half2_raw pair = __floats2half2_rn(left, right);
    memcpy(&word, &pair, sizeof word);
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(left, right);
    memcpy(&word, &pair, sizeof word);
  }
  return word;
}

}  // namespace tutti::bert
