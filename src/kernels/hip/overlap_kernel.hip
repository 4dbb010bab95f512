// The kernels of include/tutti/overlap.h: LayerNorm, fused all-reduce and LayerNorm, and the tile wait.
#include "algorithms/epilogue/two_shot_norm.hpp"
#include "algorithms/tile_wait.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"
#include "kernels/specialized.hpp"

namespace tutti {

template <class Base = GpuContext>
struct GpuNormContext : Base {
  using Base::barrier, Base::kWarpSize, Base::thread;
  static_assert(kWarpSize == LayerNorm::kMinRowThreads);

  static TUTTI_DEVICE float group_sum(Moment moment, float value, std::uint32_t group) {
    // One array for each moment: the barrier of the other moment separates an array's reads
    // from its next writes.
    __shared__ float sums_by_moment[2][kMaxThreads / kWarpSize];
    float* const warp_sums = sums_by_moment[static_cast<int>(moment)];
    TUTTI_UNROLL
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
#if defined(__HIP__)
      value += __shfl_xor(value, distance, kWarpSize);
#else
      value += __shfl_xor_sync(~0U, value, distance);
#endif
    }
    if (thread() % kWarpSize == 0) warp_sums[thread() / kWarpSize] = value;
    barrier();
    float total = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t warp = 0; warp < group / kWarpSize; ++warp)
      total += warp_sums[(thread() & ~(group - 1)) / kWarpSize + warp];
    return total;
  }
};

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_fused_norm(const TUTTI_GRID_CONSTANT DeviceComm comm,
                     const TUTTI_GRID_CONSTANT AllReduceNorm fused) {
  GpuNormContext<> ctx;
  run_all_reduce_norm(ctx, comm, fused);
}

template <int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_specialized_norm(const TUTTI_GRID_CONSTANT DeviceComm comm,
                           const TUTTI_GRID_CONSTANT AllReduceNorm fused) {
  GpuNormContext<SpecializedContext<kRanks>> ctx;
  run_all_reduce_norm(ctx, with_ranks(comm, kRanks),
                      {with_kind(as_specialized(fused.work), Kind::kAllReduce), fused.norm});
}

__global__ void __launch_bounds__(kMaxThreads)
    tutti_layer_norm(const DeviceComm /*comm*/, const TUTTI_GRID_CONSTANT LayerNorm norm) {
  GpuNormContext<> ctx;
  run_layer_norm(ctx, norm);
}

__global__ void tutti_tile_wait(const TUTTI_GRID_CONSTANT DeviceComm comm,
                                const TUTTI_GRID_CONSTANT TileWait wait) {
  GpuContext ctx;
  run_tile_wait(ctx, comm, wait);
}

const void* specialized_norm_kernel(int ranks) {
  return with_specialized_ranks(ranks, [](auto known) {
    return reinterpret_cast<const void*>(tutti_specialized_norm<decltype(known)::value>);
  });
}

const void* fused_norm_kernel() { return reinterpret_cast<const void*>(tutti_fused_norm); }
const void* layer_norm_kernel() { return reinterpret_cast<const void*>(tutti_layer_norm); }
const void* tile_wait_kernel() { return reinterpret_cast<const void*>(tutti_tile_wait); }

}  // namespace tutti
