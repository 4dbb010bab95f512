// A kernel with each fault that tools/amd_ordering must find, and one with none.

#include "kernels/hip/intrinsics.hpp"

using namespace tutti::intrinsics;
using Word = std::uint64_t;

extern "C" {

__global__ void sound(Word* data, Word* flag, const Word* epoch) {
  data[threadIdx.x] = 1;
  while (load_word(epoch) == 0) relax();
  acquire();
  release();
  store_word(flag, 1);
}

// After a load that has completed, clang drops the wait that should follow buffer_wbl2.
__global__ void trusts_compiler(Word* data, Word* flag, const Word* epoch) {
  data[threadIdx.x] = 1;
  const Word round = load_word(epoch);
  if (round != 0) __hip_atomic_store(flag, round, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}

__global__ void waits_on_one_path(Word* data, Word* flag, bool waits) {
  data[threadIdx.x] = 1;
  if (waits) {
    asm volatile(".space 160000");  // the other path needs a long branch, as in a large kernel
    release();
  }
  asm volatile("s_nop 0");
  mark_release();
  store_word(flag, 1);
}

__global__ void only_waits(Word* data, Word* flag) {
  data[threadIdx.x] = 1;
  drain();
  mark_release();
  store_word(flag, 1);
}

__global__ void plain_flag(Word* data, Word* flag) {
  data[threadIdx.x] = 1;
  release();
  *flag = 1;
}

__global__ void device_flag(Word* data, Word* flag) {
  data[threadIdx.x] = 1;
  release();
  __hip_atomic_store(flag, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

__global__ void streaming_poll(const Word* flags) {
  while (load_streaming(flags + threadIdx.x) == 0) {
    relax();
    asm volatile("" ::: "memory");
  }
}
}
