#include "backend/hip/context.hpp"
#include "backend/hip/kernels.hpp"
#include "backend/hip/vendor.hpp"
#include "device/dispatch.hpp"

namespace tutti::backend {

__global__ void __launch_bounds__(vendor::kLanes, 1)
    tutti_routed(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Work work) {
  GpuContext ctx;
  run_family<Family::kRouted>(ctx, self, work);
}

const void* routed_kernel() { return reinterpret_cast<const void*>(tutti_routed); }

}  // namespace tutti::backend
