// The kernel for zero copy.
#include "kernels/dispatch.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_zero_copy(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Work work) {
  GpuContext ctx;
  run_zero_copy(ctx, comm, work);
}

const void* zero_copy_kernel() { return reinterpret_cast<const void*>(tutti_zero_copy); }

}  // namespace tutti
