#include "algorithms/bias.hpp"
#include "backend/hip/context.hpp"
#include "backend/hip/kernels.hpp"
#include "backend/hip/vendor.hpp"

namespace tutti::backend {

__global__ void __launch_bounds__(vendor::kLanes, 1)
    tutti_bias(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Bias bias) {
  GpuContext ctx;
  run_bias(ctx, self, bias);
}

const void* bias_kernel() { return reinterpret_cast<const void*>(tutti_bias); }

}  // namespace tutti::backend
