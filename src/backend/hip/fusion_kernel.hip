#include "backend/hip/context.hpp"
#include "backend/hip/kernels.hpp"
#include "backend/hip/vendor.hpp"
#include "device/dispatch_fusion.hpp"

namespace tutti::backend {

__global__ void __launch_bounds__(vendor::kLanes, 1)
    tutti_fusion(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Fusion fusion) {
  GpuContext ctx;
  run_fusion(ctx, self, fusion);
}

const void* fusion_kernel() { return reinterpret_cast<const void*>(tutti_fusion); }

}  // namespace tutti::backend
