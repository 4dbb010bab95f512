// The kernels for sends and receives.
#include "kernels/dispatch.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_transfer(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Transfers transfers) {
  __shared__ ProgressTable table;
  GpuContext ctx;
  run_transfers(ctx, comm, transfers, table);
}

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_send_recv_pair(const TUTTI_GRID_CONSTANT DeviceComm comm,
                         const TUTTI_GRID_CONSTANT TransferPairs pairs) {
  GpuContext ctx;
  run_transfer_pairs(ctx, comm, pairs);
}

const void* transfer_kernel() { return reinterpret_cast<const void*>(tutti_transfer); }
const void* send_recv_pair_kernel() { return reinterpret_cast<const void*>(tutti_send_recv_pair); }

}  // namespace tutti
