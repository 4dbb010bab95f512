/* Device helpers for the examples, on any back end. A real program would call HIP or CUDA directly. */
#ifndef EXAMPLES_DEVICE_H_
#define EXAMPLES_DEVICE_H_

#include <rccl/rccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "%s\n", ncclGetLastError(NCCL_COMM_NULL));
  exit(1);
}

/* use_device() assigns GPUs to ranks round-robin and returns the GPU of `rank`. copy() works in either
 * direction, after the work on the NULL stream. */
#if TUTTI_BACKEND_AMD
static inline int use_device(int rank) {
  int count = 0;
  if (hipGetDeviceCount(&count) != hipSuccess || hipSetDevice(rank % count) != hipSuccess) abort();
  return rank % count;
}
static inline void copy(void* to, const void* from, size_t bytes) {
  if (hipMemcpy(to, from, bytes, hipMemcpyDefault) != hipSuccess) abort();
}
#elif TUTTI_BACKEND_NVIDIA
static inline int use_device(int rank) {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || cudaSetDevice(rank % count) != cudaSuccess) abort();
  return rank % count;
}
static inline void copy(void* to, const void* from, size_t bytes) {
  if (cudaMemcpy(to, from, bytes, cudaMemcpyDefault) != cudaSuccess) abort();
}
#else
static inline int use_device(int rank) { return rank; }
static inline void copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }
#endif

#endif /* EXAMPLES_DEVICE_H_ */
