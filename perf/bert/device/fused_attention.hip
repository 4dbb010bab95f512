// Self-attention on NVIDIA's tensor cores, with scores that never leave registers.
//
// A block handles 64 queries of one head, 16 per warp. It iterates over the keys and values in chunks of 64,
// and prefetches the next chunk to shared memory. The softmax is computed online: when a row's maximum score
// grows, the row's running sums are rescaled.
//
// The keys' bias adds the same to all scores of a query, so it is left out. A query's weights sum to one, so
// the values' bias is added at the end.

#include <cuda_pipeline_primitives.h>

#include <cmath>
#include <numbers>

#include "bert/device/kernels.hpp"
#include "bert/device/tensor_core.hpp"
#include "support/math.hpp"

namespace tutti::bert {
namespace {

constexpr int kThreads = 128;
constexpr int kQueriesPerWarp = 16;
constexpr int kQueries = kThreads / kWarpSize * kQueriesPerWarp;
constexpr int kKeys = 64;
constexpr int kSide = 8;         // of a tile
constexpr int kLanesPerRow = 4;  // of a tile

/// Rows are padded to avoid shared-memory bank conflicts within a tile.
template <class T, int kSize>
struct alignas(16) Chunk {
  T keys[kKeys][kSize + kSide];
  T values[kKeys][kSize + kSide];
  float mask[kKeys];
};

/// One head of one sequence. Pointers are to its first token.
template <class T, int kSize>
struct Head {
  const T* qkv;
  const T* bias;
  const float* mask;
  T* context;
  std::size_t context_stride;  ///< elements between tokens; the stride of `qkv` is three times this
  int length;

  /// Clamps `position` to the last token.
  TUTTI_DEVICE const T* token(int position) const {
    return qkv + min_of(position, length - 1) * 3 * context_stride;
  }

  /// Starts the asynchronous copy of a chunk. All threads of the block must call it.
  TUTTI_DEVICE void fetch(int first, Chunk<T, kSize>& chunk) const {
    constexpr int kPieces = kSize / kSide;
    const int thread = static_cast<int>(threadIdx.x);
    const int column = thread % kPieces * kSide;
    TUTTI_UNROLL
    for (int rows = 0; rows < kKeys; rows += kThreads / kPieces) {
      const int row = rows + thread / kPieces;
      const T* from = token(first + row) + column;
      __pipeline_memcpy_async(&chunk.keys[row][column], from + kSize, kSide * sizeof(T));
      __pipeline_memcpy_async(&chunk.values[row][column], from + 2 * kSize, kSide * sizeof(T));
    }
    if (thread < kKeys && first + thread < length) {
      __pipeline_memcpy_async(&chunk.mask[thread], mask + first + thread, sizeof(float));
    } else if (thread < kKeys) {
      chunk.mask[thread] = kMasked;
    }
    __pipeline_commit();
  }
};

template <class T>
TUTTI_DEVICE float2 load_pair(const T* from) {
  const auto pair = *reinterpret_cast<const Pack<T, 2>*>(from);
  return {static_cast<float>(pair.elements[0]), static_cast<float>(pair.elements[1])};
}

/// A warp's 16 queries. Each lane holds part of two queries: one in the upper tiles, and one in the lower.
template <class T, int kSize>
class Queries {
 public:
  TUTTI_DEVICE Queries(const Head<T, kSize>& head, int first) : first_(first) {
    TUTTI_UNROLL
    for (int tile = 0; tile < 2 * kSize / kSide; ++tile) {
      const int column = tile / 2 * kSide + own_column();
      const float2 query = load_pair(head.token(position(tile % 2)) + column);
      const float2 bias = load_pair(head.bias + column);
      queries_[tile / 4].tile[tile % 4] = narrow_pair<T>(query.x + bias.x, query.y + bias.y);
    }
  }

  /// `scale` converts a query-key product to a base-2 exponent, for exp2f.
  TUTTI_DEVICE void attend(const Chunk<T, kSize>& chunk, float scale) {
    Scores scores{};
    score(chunk, scale, scores);
    softmax_step<0>(scores);
    softmax_step<1>(scores);
    accumulate_values(chunk, scores);
  }

  TUTTI_DEVICE void store(const Head<T, kSize>& head) const {
    TUTTI_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float inverse = 1 / reduce_lanes<kLanesPerRow>(total_[half], Sum{});
      if (position(half) >= head.length) continue;
      T* row = head.context + position(half) * head.context_stride;
      TUTTI_UNROLL
      for (int tile = 0; tile < kSize / kSide; ++tile) {
        const int column = tile * kSide + own_column();
        const float2 bias = load_pair(head.bias + 2 * kSize + column);
        const auto& sums = context_[tile].at[half];
        *reinterpret_cast<std::uint32_t*>(row + column) =
            narrow_pair<T>(fmaf(sums[0], inverse, bias.x), fmaf(sums[1], inverse, bias.y));
      }
    }
  }

 private:
  using Scores = Accumulator[kKeys / kSide];

  static TUTTI_DEVICE int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
  static TUTTI_DEVICE int own_column() { return lane() % kLanesPerRow * 2; }
  TUTTI_DEVICE int position(int half) const { return first_ + half * kSide + lane() / kLanesPerRow; }

  TUTTI_DEVICE void score(const Chunk<T, kSize>& chunk, float scale, Scores& scores) const {
    TUTTI_UNROLL
    for (int step = 0; step < kSize / (2 * kSide); step += 2) {
      TUTTI_UNROLL
      for (int tile = 0; tile < kKeys / kSide; ++tile) {
        const FourTiles keys = load_tiles<false>(
            &chunk.keys[tile * kSide + lane() % kSide][(2 * step + lane() / kSide) * kSide]);
        multiply_add<T>(scores[tile], queries_[step], keys.tile[0], keys.tile[1]);
        multiply_add<T>(scores[tile], queries_[step + 1], keys.tile[2], keys.tile[3]);
      }
    }
    TUTTI_UNROLL
    for (int tile = 0; tile < kKeys / kSide; ++tile) {
      const float2 mask = load_pair(&chunk.mask[tile * kSide + own_column()]);
      TUTTI_UNROLL
      for (auto& pair : scores[tile].at) {
        pair[0] = fmaf(pair[0], scale, mask.x);
        pair[1] = fmaf(pair[1], scale, mask.y);
      }
    }
  }

  /// Turns one query's scores into softmax weights. store() divides by their total.
  template <int kHalf>
  TUTTI_DEVICE void softmax_step(Scores& scores) {
    float maximum = maximum_[kHalf];
    TUTTI_UNROLL
    for (const Accumulator& tile : scores)
      maximum = fmaxf(maximum, fmaxf(tile.at[kHalf][0], tile.at[kHalf][1]));
    maximum = reduce_lanes<kLanesPerRow>(maximum, Max{});

    const float shrink = exp2f(maximum_[kHalf] - maximum);
    maximum_[kHalf] = maximum;
    total_[kHalf] *= shrink;
    TUTTI_UNROLL
    for (Accumulator& tile : context_) {
      tile.at[kHalf][0] *= shrink;
      tile.at[kHalf][1] *= shrink;
    }
    TUTTI_UNROLL
    for (Accumulator& tile : scores) {
      auto& pair = tile.at[kHalf];
      pair[0] = exp2f(pair[0] - maximum);
      pair[1] = exp2f(pair[1] - maximum);
      total_[kHalf] += pair[0] + pair[1];
    }
  }

  static TUTTI_DEVICE FourTiles narrow_tiles(const Accumulator& left, const Accumulator& right) {
    return {{narrow_pair<T>(left.at[0][0], left.at[0][1]), narrow_pair<T>(left.at[1][0], left.at[1][1]),
             narrow_pair<T>(right.at[0][0], right.at[0][1]), narrow_pair<T>(right.at[1][0], right.at[1][1])}};
  }

  TUTTI_DEVICE void accumulate_values(const Chunk<T, kSize>& chunk, const Scores& weights) {
    TUTTI_UNROLL
    for (int step = 0; step < kKeys / kSide; step += 4) {
      const FourTiles earlier = narrow_tiles(weights[step], weights[step + 1]);
      const FourTiles later = narrow_tiles(weights[step + 2], weights[step + 3]);
      TUTTI_UNROLL
      for (int tile = 0; tile < kSize / kSide; ++tile) {
        const FourTiles values = load_tiles<true>(&chunk.values[step * kSide + lane()][tile * kSide]);
        multiply_add<T>(context_[tile], earlier, values.tile[0], values.tile[1]);
        multiply_add<T>(context_[tile], later, values.tile[2], values.tile[3]);
      }
    }
  }

  int first_;
  FourTiles queries_[kSize / (2 * kSide)];
  Accumulator context_[kSize / kSide]{};
  float maximum_[2]{kMasked, kMasked};
  float total_[2]{};  ///< of this lane's weights only
};

template <class T, int kSize>
__global__ void __launch_bounds__(kThreads) attention_kernel(Attention attention, const T* qkv, const T* bias,
                                                             const float* masks, T* context, float scale) {
  __shared__ Chunk<T, kSize> chunks[2];
  const auto heads = static_cast<unsigned>(attention.heads);
  const auto length = static_cast<int>(attention.length);
  const auto blocks_per_head = static_cast<unsigned>(ceil_div(length, kQueries));
  const unsigned index = blockIdx.x / blocks_per_head;  // among the heads of all sequences
  const Head<T, kSize> head{.qkv = qkv + std::size_t{index} * 3 * kSize,
                            .bias = bias + index % heads * 3 * kSize,
                            .mask = masks + index / heads * attention.length,
                            .context = context + std::size_t{index} * kSize,
                            .context_stride = attention.sequences * heads * kSize,
                            .length = length};

  head.fetch(0, chunks[0]);
  Queries<T, kSize> queries(head, static_cast<int>(blockIdx.x % blocks_per_head * kQueries +
                                                   threadIdx.x / kWarpSize * kQueriesPerWarp));
  for (int first = 0, buffer = 0; first < length; first += kKeys, buffer ^= 1) {
    __pipeline_wait_prior(0);
    __syncthreads();  // this chunk has arrived, and all warps are done with the other
    if (first + kKeys < length) head.fetch(first + kKeys, chunks[buffer ^ 1]);
    queries.attend(chunks[buffer], scale);
  }
  queries.store(head);
}

template <class T, int kSize>
void launch_attention(const Attention& attention, const std::byte* qkv, const std::byte* bias,
                      const float* masks, std::byte* context, tuttiStream_t stream) {
  const Grid grid{attention.sequences * attention.heads * ceil_div(attention.length, kQueries), kThreads};
  launch(attention_kernel<T, kSize>, grid, stream, attention, reinterpret_cast<const T*>(qkv),
         reinterpret_cast<const T*>(bias), masks, reinterpret_cast<T*>(context),
         std::numbers::log2e_v<float> / std::sqrt(float{kSize}));
}

template <class T, int kSize>
FusedAttention if_compiled_for_tensor_cores() {
  hipFuncAttributes attributes{};
  const auto* kernel = reinterpret_cast<const void*>(attention_kernel<T, kSize>);
  const bool compiled = hipFuncGetAttributes(&attributes, kernel) == hipSuccess &&
                        attributes.ptxVersion >= kFirstTensorCoreTarget;
  return compiled ? launch_attention<T, kSize> : nullptr;
}

template <class T>
FusedAttention find_for_size(std::size_t head_size) {
  if (head_size == 32) return if_compiled_for_tensor_cores<T, 32>();
  if (head_size == 64) return if_compiled_for_tensor_cores<T, 64>();
  return nullptr;
}

}  // namespace

FusedAttention find_fused_attention(Type type, std::size_t head_size) {
  if (type == Type::kFloat) return nullptr;
  return type == Type::kHalf ? find_for_size<Half>(head_size) : find_for_size<Bfloat16>(head_size);
}

}  // namespace tutti::bert
