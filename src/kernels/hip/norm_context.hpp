// The NormContext (algorithms/epilogue/row_norm.hpp) on a GPU.
#pragma once

#include <cstdint>

#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"
#include "layout/epilogue.hpp"

namespace tutti {

template <class Base = GpuContext>
class GpuNormContext : public Base {
 public:
  using Base::barrier, Base::kWarpSize, Base::thread;
  static_assert(kWarpSize == Epilogue::kMinRowThreads);

  template <class Combine>
  TUTTI_DEVICE float group_reduce(float value, std::uint32_t group, Combine combine) {
    TUTTI_UNROLL
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      value = combine(value, intrinsics::shuffle_xor(value, distance));
    float* const by_warp = next_array();
    if (thread() % kWarpSize == 0) by_warp[thread() / kWarpSize] = value;
    barrier();
    float total = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t warp = 0; warp < group / kWarpSize; ++warp)
      total = combine(total, by_warp[(thread() & ~(group - 1)) / kWarpSize + warp]);
    return total;
  }

 private:
  /// Calls alternate between two arrays: the next call's barrier separates an array's reads from its next
  /// writes.
  TUTTI_DEVICE float* next_array() {
    __shared__ float arrays[2][kMaxThreads / kWarpSize];
    turn_ ^= 1;
    return arrays[turn_];
  }

  int turn_ = 0;
};

}  // namespace tutti
