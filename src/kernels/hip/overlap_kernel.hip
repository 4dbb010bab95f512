#include "algorithms/epilogue/two_shot_norm.hpp"
#include "algorithms/tile_wait.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"
#include "kernels/specialized.hpp"

namespace tutti {

template <class Base = GpuContext>
struct GpuNormContext : Base {
  using Base::barrier, Base::kTeam, Base::lane;
  static_assert(kTeam == LayerNorm::kLeastCrew);

  static TUTTI_DEVICE float crew_total(Moment moment, float value, std::uint32_t crew) {
    // Between reading one and writing it again lies the other's barrier.
    __shared__ float of_moments[2][kMaxThreads / kTeam];
    float* const of_teams = of_moments[static_cast<int>(moment)];
    TUTTI_UNROLL
    for (int distance = kTeam / 2; distance > 0; distance /= 2) {
#if defined(__HIP__)
      value += __shfl_xor(value, distance, kTeam);
#else
      value += __shfl_xor_sync(~0U, value, distance);
#endif
    }
    if (lane() % kTeam == 0) of_teams[lane() / kTeam] = value;
    barrier();
    float total = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t team = 0; team < crew / kTeam; ++team)
      total += of_teams[(lane() & ~(crew - 1)) / kTeam + team];
    return total;
  }
};

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_fused_norm(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE FusedNorm fused) {
  GpuNormContext<> ctx;
  run_fused_norm(ctx, self, fused);
}

template <int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_common_norm(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE FusedNorm fused) {
  GpuNormContext<CommonContext<kRanks>> ctx;
  run_fused_norm(ctx, with_ranks(self, kRanks),
                 {with_kind(as_common(fused.work), Kind::kAllReduce), fused.norm});
}

__global__ void __launch_bounds__(kMaxThreads)
    tutti_layer_norm(const Endpoint /*self*/, const TUTTI_IN_PLACE LayerNorm norm) {
  GpuNormContext<> ctx;
  run_layer_norm(ctx, norm);
}

__global__ void tutti_tile_wait(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE TileWait wait) {
  GpuContext ctx;
  run_tile_wait(ctx, self, wait);
}

const void* common_norm_kernel(int ranks) {
  return for_common_ranks(ranks, [](auto known) {
    return reinterpret_cast<const void*>(tutti_common_norm<decltype(known)::value>);
  });
}

const void* fused_norm_kernel() { return reinterpret_cast<const void*>(tutti_fused_norm); }
const void* layer_norm_kernel() { return reinterpret_cast<const void*>(tutti_layer_norm); }
const void* tile_wait_kernel() { return reinterpret_cast<const void*>(tutti_tile_wait); }

}  // namespace tutti
