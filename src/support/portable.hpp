// Macros that let one source compile both as GPU code and as ordinary C++.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define TUTTI_DEVICE __device__ inline __attribute__((always_inline))
#define TUTTI_INLINE __attribute__((always_inline))  // for a large lambda
#define TUTTI_UNROLL _Pragma("unroll")
#define TUTTI_NO_UNROLL _Pragma("unroll 1")
#else
#define TUTTI_DEVICE inline
#define TUTTI_INLINE
#define TUTTI_UNROLL
#define TUTTI_NO_UNROLL
#endif

// Before a loop in which no iteration reads what another writes.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#define TUTTI_INDEPENDENT _Pragma("GCC ivdep")
#else
#define TUTTI_INDEPENDENT
#endif
