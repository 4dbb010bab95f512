// The kernels for fused collectives, on one host and across hosts.
#include "kernels/dispatch_fusion.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_fusion(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Fusion fusion) {
  GpuContext ctx;
  run_fusion(ctx, comm, fusion);
}

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_routed_fusion(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Fusion fusion) {
  GpuContext ctx;
  run_routed_fusion(ctx, comm, fusion);
}

const void* fusion_kernel() { return reinterpret_cast<const void*>(tutti_fusion); }
const void* routed_fusion_kernel() { return reinterpret_cast<const void*>(tutti_routed_fusion); }

}  // namespace tutti
