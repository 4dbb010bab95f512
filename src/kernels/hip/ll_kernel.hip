#include "kernels/dispatch.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_packet(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Work work) {
  GpuContext ctx;
  run_family<Family::kPacket>(ctx, self, work);
}

const void* packet_kernel() { return reinterpret_cast<const void*>(tutti_packet); }

}  // namespace tutti
