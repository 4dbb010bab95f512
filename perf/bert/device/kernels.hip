// kernels.hpp for GPUs. A block handles one row, and its threads stride over the row's packs. Kernels that
// make several passes keep the row in shared memory, where each thread touches only its own packs.

#include "bert/device/gpu.hpp"
#include "bert/device/kernels.hpp"
#include "support/math.hpp"

namespace tutti::bert {
namespace {

constexpr unsigned kMaxWaveSize = 64;
constexpr unsigned kMaxThreads = 256;
constexpr int kMaxAccessBytes = 16;

/// Loads and stores rows in packs of `kCount` elements.
template <class T, int kCount>
struct Access {
  static constexpr int kWidth = kCount;
  using Floats = Pack<float, kCount>;

  static TUTTI_DEVICE unsigned packs(const Rows& rows) { return static_cast<unsigned>(rows.width) / kCount; }

  /// Loads one pack of `matrix`, which has the width of `like`.
  static TUTTI_DEVICE Floats load(const std::byte* matrix, const Rows& like, std::size_t row, unsigned pack) {
    const Pack<T, kCount> narrow = reinterpret_cast<const Pack<T, kCount>*>(matrix)[row * packs(like) + pack];
    Floats wide;
    TUTTI_UNROLL
    for (int i = 0; i < kCount; ++i) wide.elements[i] = static_cast<float>(narrow.elements[i]);
    return wide;
  }

  /// Stores one pack to the block's row.
  static TUTTI_DEVICE void store(const Rows& rows, unsigned pack, const Floats& wide) {
    Pack<T, kCount> narrow;
    TUTTI_UNROLL
    for (int i = 0; i < kCount; ++i) narrow.elements[i] = static_cast<T>(wide.elements[i]);
    reinterpret_cast<Pack<T, kCount>*>(rows.elements)[std::size_t{blockIdx.x} * packs(rows) + pack] = narrow;
  }

  static TUTTI_DEVICE Floats* shared_row() {
    extern __shared__ Pack<float, kMaxAccessBytes / 2> shared[];
    return reinterpret_cast<Floats*>(shared);
  }
};

template <int kCount>
TUTTI_DEVICE Pack<float, kCount> operator+(Pack<float, kCount> a, const Pack<float, kCount>& b) {
  TUTTI_UNROLL
  for (int i = 0; i < kCount; ++i) a.elements[i] += b.elements[i];
  return a;
}

/// Reduces over the block. All threads get the result.
template <class Op>
TUTTI_DEVICE float reduce_block(float value, Op op) {
  __shared__ float warp_results[kMaxThreads / kWarpSize];
  value = reduce_lanes<kWarpSize>(value, op);
  if (threadIdx.x % kWarpSize == 0) warp_results[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = warp_results[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarpSize; ++warp) value = op(value, warp_results[warp]);
  __syncthreads();  // before the next call overwrites warp_results
  return value;
}

/// Writes to the block's row the LayerNorm of what `input(pack)` gives.
template <class A, class Input>
TUTTI_DEVICE void normalise(const Rows& rows, const Norm& norm, Input input) {
  auto* const shared = A::shared_row();
  const auto width = static_cast<float>(rows.width);

  float sum = 0;
  for (unsigned pack = threadIdx.x; pack < A::packs(rows); pack += blockDim.x) {
    const auto values = input(pack);
    shared[pack] = values;
    TUTTI_UNROLL
    for (const float value : values.elements) sum += value;
  }
  const float mean = reduce_block(sum, Sum{}) / width;

  float squares = 0;
  for (unsigned pack = threadIdx.x; pack < A::packs(rows); pack += blockDim.x) {
    const auto values = shared[pack];
    TUTTI_UNROLL
    for (const float value : values.elements) squares = fmaf(value - mean, value - mean, squares);
  }
  const float inverse = rsqrtf(reduce_block(squares, Sum{}) / width + norm.epsilon);

  for (unsigned pack = threadIdx.x; pack < A::packs(rows); pack += blockDim.x) {
    auto values = shared[pack];
    const auto scale = A::load(norm.scale, rows, 0, pack);
    const auto shift = A::load(norm.shift, rows, 0, pack);
    TUTTI_UNROLL
    for (int i = 0; i < A::kWidth; ++i) {
      values.elements[i] = fmaf((values.elements[i] - mean) * inverse, scale.elements[i], shift.elements[i]);
    }
    A::store(rows, pack, values);
  }
}

template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    embed_kernel(Rows rows, const Lookup* lookups, Tables tables, Norm norm) {
  const Lookup lookup = lookups[blockIdx.x];
  normalise<A>(rows, norm, [&](unsigned pack) {
    return A::load(tables.words, rows, lookup.word, pack) +
           A::load(tables.token_types, rows, lookup.token_type, pack) +
           A::load(tables.positions, rows, lookup.position, pack);
  });
}

template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    residual_kernel(Rows rows, const std::byte* update, const std::byte* bias, Norm norm) {
  normalise<A>(rows, norm, [&](unsigned pack) {
    return A::load(rows.elements, rows, blockIdx.x, pack) + A::load(update, rows, blockIdx.x, pack) +
           A::load(bias, rows, 0, pack);
  });
}

template <class A>
__global__ void __launch_bounds__(kMaxThreads) bias_kernel(Rows rows, const std::byte* bias, bool gelu) {
  constexpr float kRootOfHalf = 0.70710678F;
  for (unsigned pack = threadIdx.x; pack < A::packs(rows); pack += blockDim.x) {
    auto values = A::load(rows.elements, rows, blockIdx.x, pack) + A::load(bias, rows, 0, pack);
    if (gelu) {
      TUTTI_UNROLL
      for (float& value : values.elements) value *= fmaf(erff(value * kRootOfHalf), 0.5F, 0.5F);
    }
    A::store(rows, pack, values);
  }
}

template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    softmax_kernel(Rows rows, const float* masks, unsigned rows_per_mask) {
  auto* const shared = A::shared_row();
  const auto* mask =
      reinterpret_cast<const typename A::Floats*>(masks + blockIdx.x / rows_per_mask * rows.width);

  float maximum = kMasked;
  for (unsigned pack = threadIdx.x; pack < A::packs(rows); pack += blockDim.x) {
    const auto values = A::load(rows.elements, rows, blockIdx.x, pack) + mask[pack];
    shared[pack] = values;
    TUTTI_UNROLL
    for (const float value : values.elements) maximum = fmaxf(maximum, value);
  }
  maximum = reduce_block(maximum, Max{});

  float sum = 0;
  for (unsigned pack = threadIdx.x; pack < A::packs(rows); pack += blockDim.x) {
    auto values = shared[pack];
    TUTTI_UNROLL
    for (float& value : values.elements) {
      value = expf(value - maximum);
      sum += value;
    }
    shared[pack] = values;
  }
  const float inverse = 1 / reduce_block(sum, Sum{});

  for (unsigned pack = threadIdx.x; pack < A::packs(rows); pack += blockDim.x) {
    auto values = shared[pack];
    TUTTI_UNROLL
    for (float& value : values.elements) value *= inverse;
    A::store(rows, pack, values);
  }
}

/// Calls `body` with the widest Access that suits the rows.
template <class Body>
void with_access(const Rows& rows, Body body) {
  const auto choose_width = [&]<class T>(T) {
    constexpr int kCount = kMaxAccessBytes / sizeof(T);
    return rows.width % kCount == 0 ? body(Access<T, kCount>{}) : body(Access<T, 1>{});
  };
  switch (rows.type) {
    case Type::kFloat:
      return choose_width(float{});
    case Type::kHalf:
      return choose_width(Half{});
    case Type::kBfloat16:
      return choose_width(Bfloat16{});
  }
}

template <class A>
Grid streaming_grid(const Rows& rows) {
  return {rows.count, min_of(round_up(rows.width / A::kWidth, kMaxWaveSize), kMaxThreads)};
}

template <class A>
Grid shared_row_grid(const Rows& rows) {
  return {rows.count, streaming_grid<A>(rows).threads, rows.width * sizeof(float)};
}

void launch_bias(const Rows& rows, const std::byte* bias, bool gelu, tuttiStream_t stream) {
  with_access(rows,
              [&]<class A>(A) { launch(bias_kernel<A>, streaming_grid<A>(rows), stream, rows, bias, gelu); });
}

}  // namespace

void embed(const Rows& rows, const Lookup* lookups, const Tables& tables, const Norm& norm,
           tuttiStream_t stream) {
  with_access(rows, [&]<class A>(A) {
    launch(embed_kernel<A>, shared_row_grid<A>(rows), stream, rows, lookups, tables, norm);
  });
}

void add_bias(const Rows& rows, const std::byte* bias, tuttiStream_t stream) {
  launch_bias(rows, bias, /*gelu=*/false, stream);
}

void add_bias_gelu(const Rows& rows, const std::byte* bias, tuttiStream_t stream) {
  launch_bias(rows, bias, /*gelu=*/true, stream);
}

void add_and_normalise(const Rows& rows, const std::byte* update, const std::byte* bias, const Norm& norm,
                       tuttiStream_t stream) {
  with_access(rows, [&]<class A>(A) {
    launch(residual_kernel<A>, shared_row_grid<A>(rows), stream, rows, update, bias, norm);
  });
}

void masked_softmax(const Rows& rows, const float* masks, std::size_t rows_per_mask, tuttiStream_t stream) {
  with_access(rows, [&]<class A>(A) {
    launch(softmax_kernel<A>, shared_row_grid<A>(rows), stream, rows, masks,
           static_cast<unsigned>(rows_per_mask));
  });
}

}  // namespace tutti::bert
