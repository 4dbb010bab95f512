// The kernel of include/tutti/quantized.h.
#include "algorithms/quantized/all_reduce.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_quantized(const TUTTI_GRID_CONSTANT DeviceComm comm,
                    const TUTTI_GRID_CONSTANT QuantizedAllReduce call) {
  GpuContext ctx;
  run_quantized(ctx, comm, call);
}

const void* quantized_kernel() { return reinterpret_cast<const void*>(tutti_quantized); }

}  // namespace tutti
