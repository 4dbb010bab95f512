// The specialized kernels (kernels/specialized.hpp) for single and fused collectives.
#include "kernels/dispatch_fusion.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

template <KernelFamily kFamily, int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_specialized(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Work work) {
  SpecializedContext<kRanks> ctx;
  run_specialized<kFamily>(ctx, with_ranks(comm, kRanks), as_specialized(work));
}

template <int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_specialized_fusion(const TUTTI_GRID_CONSTANT DeviceComm comm,
                             const TUTTI_GRID_CONSTANT Fusion fusion) {
  SpecializedContext<kRanks> ctx;
  run_fusion(ctx, with_ranks(comm, kRanks), fusion);
}

const void* specialized_kernel(KernelFamily family, int ranks) {
  return with_specialized_ranks(ranks, [family](auto known) {
    if (family == KernelFamily::kWord)
      return reinterpret_cast<const void*>(tutti_specialized<KernelFamily::kWord, decltype(known)::value>);
    if (family == KernelFamily::kLl)
      return reinterpret_cast<const void*>(tutti_specialized<KernelFamily::kLl, decltype(known)::value>);
    return reinterpret_cast<const void*>(tutti_specialized<KernelFamily::kSimple, decltype(known)::value>);
  });
}

const void* specialized_fusion_kernel(int ranks) {
  return with_specialized_ranks(ranks, [](auto known) {
    return reinterpret_cast<const void*>(tutti_specialized_fusion<decltype(known)::value>);
  });
}

}  // namespace tutti
