// The kernel of KernelFamily::kLl.
#include "kernels/dispatch.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_ll(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Work work) {
  GpuContext ctx;
  run_family<KernelFamily::kLl>(ctx, comm, work);
}

const void* ll_kernel() { return reinterpret_cast<const void*>(tutti_ll); }

}  // namespace tutti
