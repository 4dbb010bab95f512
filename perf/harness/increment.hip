// The kernel that harness::increment() launches.
#include "kernels/hip/intrinsics.hpp"

namespace tutti::harness {

__global__ void increment_words(std::uint32_t* words) { ++words[threadIdx.x]; }

const void* increment_kernel() { return reinterpret_cast<const void*>(increment_words); }

}  // namespace tutti::harness
