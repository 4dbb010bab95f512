// Two equivalent kernels, with an indirect call and with a switch. The library itself has no indirect calls.

#include "kernels/hip/intrinsics.hpp"

namespace tutti::command {

using Step = int (*)(int);

__device__ __attribute__((noinline)) int step_up(int value) { return value + 1; }
__device__ __attribute__((noinline)) int step_down(int value) { return value - 1; }
__device__ Step steps[] = {step_up, step_down};

__global__ void probe_indirect(int* value, int choice) { *value = steps[choice](*value); }

__global__ void probe_switch(int* value, int choice) {
  switch (choice) {
    case 0:
      ++*value;
      break;
    default:
      --*value;
  }
}

const void* indirect_kernel() { return reinterpret_cast<const void*>(probe_indirect); }
const void* switch_kernel() { return reinterpret_cast<const void*>(probe_switch); }

}  // namespace tutti::command
