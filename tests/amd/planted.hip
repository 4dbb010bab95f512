// A kernel with each fault that tutti audit must find, and one with none.

#include <hip/hip_runtime.h>

extern "C" {

__global__ void clean(int* data) { data[threadIdx.x] += 1; }

__global__ void calls_pointer(int* data, int (*function)(int)) { *data = function(*data); }

__global__ void prints(const int* data) { printf("%d\n", *data); }

// Holds more live values than a thread of a 1024-thread block has registers.
__global__ void __launch_bounds__(1024) spills(volatile int* data) {
  int values[300];
#pragma unroll
  for (int i = 0; i < 300; ++i) values[i] = data[threadIdx.x];
#pragma unroll
  for (int i = 0; i < 300; ++i) data[threadIdx.x] = values[i];
}

__global__ void small_array(int* data, int index) {
  volatile int table[16];
  table[index] = data[0];
  data[1] = table[0];
}

__global__ void large_array(int* data, int index) {
  volatile int table[2048];
  table[index] = data[0];
  data[1] = table[0];
}
}
