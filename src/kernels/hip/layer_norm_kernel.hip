// The kernels that fuse an all-reduce with LayerNorm.
#include "kernels/dispatch_norm.hpp"
#include "kernels/hip/kernels.hpp"
#include "kernels/hip/norm_context.hpp"

namespace tutti {

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_layer_norm(const TUTTI_GRID_CONSTANT DeviceComm comm,
                     const TUTTI_GRID_CONSTANT AllReduceNorm fused) {
  GpuNormContext<> ctx;
  run_all_reduce_layer_norm(ctx, comm, fused);
}

template <int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_specialized_layer_norm(const TUTTI_GRID_CONSTANT DeviceComm comm,
                                 const TUTTI_GRID_CONSTANT AllReduceNorm fused) {
  GpuNormContext<SpecializedContext<kRanks>> ctx;
  run_all_reduce_layer_norm(ctx, with_ranks(comm, kRanks), fused);
}

const void* layer_norm_kernel() { return reinterpret_cast<const void*>(tutti_layer_norm); }

const void* specialized_layer_norm_kernel(int ranks) {
  return with_specialized_ranks(ranks, [](auto known) {
    return reinterpret_cast<const void*>(tutti_specialized_layer_norm<decltype(known)::value>);
  });
}

}  // namespace tutti
