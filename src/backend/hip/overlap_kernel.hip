#include "algorithms/tile_wait.hpp"
#include "algorithms/two_shot_norm.hpp"
#include "backend/hip/context.hpp"
#include "backend/hip/kernels.hpp"
#include "backend/hip/vendor.hpp"

namespace tutti::backend {

__global__ void __launch_bounds__(vendor::kLanes, 1)
    tutti_fused_norm(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE FusedNorm fused) {
  __shared__ float table[vendor::kLanes];
  GpuContext ctx;
  run_fused_norm(ctx, self, fused, table);
}

__global__ void __launch_bounds__(vendor::kLanes)
    tutti_layer_norm(const Endpoint /*self*/, const TUTTI_IN_PLACE LayerNorm norm) {
  __shared__ float table[vendor::kLanes];
  GpuContext ctx;
  run_layer_norm(ctx, norm, table);
}

__global__ void tutti_tile_wait(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE TileWait wait) {
  GpuContext ctx;
  run_tile_wait(ctx, self, wait);
}

const void* fused_norm_kernel() { return reinterpret_cast<const void*>(tutti_fused_norm); }
const void* layer_norm_kernel() { return reinterpret_cast<const void*>(tutti_layer_norm); }
const void* tile_wait_kernel() { return reinterpret_cast<const void*>(tutti_tile_wait); }

}  // namespace tutti::backend
