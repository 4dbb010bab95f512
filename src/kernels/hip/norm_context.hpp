// The NormContext (algorithms/epilogue/norm_math.hpp) on a GPU.
#pragma once

#include <array>
#include <cstdint>

#include "algorithms/epilogue/norm_math.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"
#include "layout/epilogue.hpp"

namespace tutti {

template <class Base = GpuContext>
class GpuNormContext : public Base {
 public:
  using Base::barrier, Base::kWarpSize, Base::thread;
  static_assert(kWarpSize == Epilogue::kMinRowThreads);

  static TUTTI_DEVICE float partner_value(float value) { return intrinsics::shuffle_xor(value, 1); }

  template <class Combine>
  TUTTI_DEVICE float group_reduce(float value, std::uint32_t group, Combine combine) {
    float* const by_thread = next_array();
    by_thread[thread()] = value;
    barrier();
    // Every warp does the whole reduction: first across the group's warps, then across its own threads.
    const float* const column = by_thread + (thread() & ~(group - kWarpSize));
    std::array<float, kMaxThreads / kWarpSize> by_warp{};
    TUTTI_UNROLL
    for (std::uint32_t warp = 0; warp < by_warp.size(); ++warp) {
      if (warp * kWarpSize < group) by_warp[warp] = column[warp * kWarpSize];
    }
    value = reduce_by_halves(by_warp, combine);
    TUTTI_UNROLL
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      value = combine(value, intrinsics::shuffle_xor(value, distance));
    return value;
  }

 private:
  /// Calls alternate between two arrays: the next call's barrier separates an array's reads from its next
  /// writes.
  TUTTI_DEVICE float* next_array() {
    __shared__ float arrays[2][kMaxThreads];
    turn_ ^= 1;
    return arrays[turn_];
  }

  int turn_ = 0;
};

}  // namespace tutti
