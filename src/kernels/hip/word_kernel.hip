#include "kernels/dispatch.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

/// A call this small would feel even the test for tracing. When that is on, the packet kernel takes its
/// place.
struct WordContext : GpuContext {
  static constexpr bool kCanTrace = false;
};

__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_word(const TUTTI_IN_PLACE DeviceComm comm, const TUTTI_IN_PLACE Work work) {
  WordContext ctx;
  run_family<KernelFamily::kWord>(ctx, comm, work);
}

/// It would even feel a jump over the code for other types.
template <int kRanks, Element kElement>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tutti_specialized_word_sum(const TUTTI_IN_PLACE DeviceComm comm, const TUTTI_IN_PLACE Work work) {
  SpecializedContext<kRanks> ctx;
  run_specialized<KernelFamily::kWord>(ctx, with_ranks(comm, kRanks),
                                       as_sum_of(as_specialized(work), kElement));
}

const void* specialized_word_sum_kernel(int ranks, Element element) {
  return with_specialized_ranks(ranks, [element](auto known) {
    constexpr int kRanks = decltype(known)::value;
    if (element == Element::kFloat)
      return reinterpret_cast<const void*>(tutti_specialized_word_sum<kRanks, Element::kFloat>);
    if (element == Element::kHalf)
      return reinterpret_cast<const void*>(tutti_specialized_word_sum<kRanks, Element::kHalf>);
    return reinterpret_cast<const void*>(tutti_specialized_word_sum<kRanks, Element::kBfloat16>);
  });
}

const void* word_kernel() { return reinterpret_cast<const void*>(tutti_word); }

}  // namespace tutti
