#include "backend/hip/context.hpp"
#include "backend/hip/kernels.hpp"
#include "backend/hip/vendor.hpp"
#include "device/dispatch.hpp"

namespace tutti::backend {

/// A call this small would feel even the test for tracing. When that is on, the packet kernel takes its
/// place.
struct WordContext : GpuContext {
  static constexpr bool kCanTrace = false;
};

__global__ void __launch_bounds__(vendor::kLanes, 1)
    tutti_word(const TUTTI_IN_PLACE Endpoint self, const TUTTI_IN_PLACE Work work) {
  WordContext ctx;
  run_family<Family::kWord>(ctx, self, work);
}

const void* word_kernel() { return reinterpret_cast<const void*>(tutti_word); }

}  // namespace tutti::backend
