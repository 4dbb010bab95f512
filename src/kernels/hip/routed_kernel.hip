// The kernel of KernelFamily::kRouted.
#include "kernels/dispatch.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_routed(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Work work) {
  GpuContext ctx;
  run_family<KernelFamily::kRouted>(ctx, comm, work);
}

const void* routed_kernel() { return reinterpret_cast<const void*>(tutti_routed); }

}  // namespace tutti
