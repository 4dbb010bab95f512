// The kernel for fused collectives.
#include "kernels/dispatch_fusion.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_fusion(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Fusion fusion) {
  GpuContext ctx;
  run_fusion(ctx, comm, fusion);
}

const void* fusion_kernel() { return reinterpret_cast<const void*>(tutti_fusion); }

}  // namespace tutti
