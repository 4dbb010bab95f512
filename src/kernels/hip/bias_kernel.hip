// The kernel that applies the bias after an all-reduce.
#include "algorithms/epilogue/bias.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_bias(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Bias bias) {
  GpuContext ctx;
  run_bias(ctx, comm, bias);
}

const void* bias_kernel() { return reinterpret_cast<const void*>(tutti_bias); }

}  // namespace tutti
