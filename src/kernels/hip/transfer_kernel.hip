#include "kernels/dispatch.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_transfer(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Transfers transfers) {
  __shared__ ProgressTable table;
  GpuContext ctx;
  run_transfers(ctx, self, transfers, table);
}

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_exchange(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Exchange exchange) {
  GpuContext ctx;
  run_exchange(ctx, self, exchange);
}

const void* transfer_kernel() { return reinterpret_cast<const void*>(tutti_transfer); }
const void* exchange_kernel() { return reinterpret_cast<const void*>(tutti_exchange); }

}  // namespace tutti
