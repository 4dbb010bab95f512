#include "kernels/dispatch_fusion.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

template <Family kFamily, int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_common(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Work work) {
  CommonContext<kRanks> ctx;
  run_common<kFamily>(ctx, with_ranks(self, kRanks), as_common(work));
}

template <int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_common_fusion(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Fusion fusion) {
  CommonContext<kRanks> ctx;
  run_fusion(ctx, with_ranks(self, kRanks), fusion);
}

const void* common_kernel(Family family, int ranks) {
  return for_common_ranks(ranks, [family](auto known) {
    if (family == Family::kWord)
      return reinterpret_cast<const void*>(tutti_common<Family::kWord, decltype(known)::value>);
    if (family == Family::kPacket)
      return reinterpret_cast<const void*>(tutti_common<Family::kPacket, decltype(known)::value>);
    return reinterpret_cast<const void*>(tutti_common<Family::kBulk, decltype(known)::value>);
  });
}

const void* common_fusion_kernel(int ranks) {
  return for_common_ranks(ranks, [](auto known) {
    return reinterpret_cast<const void*>(tutti_common_fusion<decltype(known)::value>);
  });
}

}  // namespace tutti
