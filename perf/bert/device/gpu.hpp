// Types, shuffles and kernel launch for both the HIP and the CUDA compiler.
#pragma once

#include <stdexcept>
#include <string>

#include "support/hip.hpp"
#include "support/portable.hpp"

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace tutti::bert {

/// The threads that exchange values by shuffle: a whole wave, or half of a 64-lane wave.
inline constexpr unsigned kWarpSize = 32;

#if defined(__HIP__)

using Half = _Float16;
using Bfloat16 = __bf16;

TUTTI_DEVICE float exchange_xor(float value, int distance) { return __shfl_xor(value, distance, kWarpSize); }

#else

using Half = __half;
using Bfloat16 = __nv_bfloat16;

TUTTI_DEVICE float exchange_xor(float value, int distance) { return __shfl_xor_sync(~0U, value, distance); }

#endif

struct Sum {
  TUTTI_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Max {
  TUTTI_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Reduces over each group of `kLanes` adjacent lanes. All lanes of the group get the result.
template <int kLanes, class Op>
TUTTI_DEVICE float reduce_lanes(float value, Op op) {
  TUTTI_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = op(value, exchange_xor(value, distance));
  return value;
}

/// Elements that are loaded or stored in one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T elements[kCount];
};

struct Grid {
  std::size_t blocks;
  std::size_t threads;
  std::size_t shared_bytes = 0;
};

template <class... Parameters>
void launch(void (*kernel)(Parameters...), const Grid& grid, hipStream_t stream,
            std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  const hipError_t result =
      hipLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(static_cast<unsigned>(grid.blocks)),
                      dim3(static_cast<unsigned>(grid.threads)), addresses, grid.shared_bytes, stream);
  if (result != hipSuccess) {
    throw std::runtime_error(std::string("cannot launch a kernel: ") + hipGetErrorString(result));
  }
}

}  // namespace tutti::bert
