// Runs a loop with a vector instruction set that is chosen at run time.
//
// The loop is inlined into a function compiled for that VectorUnit. No translation unit needs special flags,
// so the linker can never pick an AVX-512 copy of a function that other code shares.
#pragma once

#include <cstdint>

namespace tutti {

enum class VectorUnit : std::uint8_t { kBaseline, kAvx2, kAvx512 };

template <class Body>
[[gnu::flatten, gnu::noinline]] void run_on_baseline(Body& body) {
  body();
}

#if defined(__x86_64__)

template <class Body>
[[gnu::flatten, gnu::target("avx2")]] void run_on_avx2(Body& body) {
  body();
}

template <class Body>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] void run_on_avx512(Body& body) {
  body();
}

template <class Body>
void run_on(VectorUnit unit, Body& body) {
  switch (unit) {
    case VectorUnit::kAvx512:
      return run_on_avx512(body);
    case VectorUnit::kAvx2:
      return run_on_avx2(body);
    case VectorUnit::kBaseline:
      return run_on_baseline(body);
  }
}

inline VectorUnit best_vector_unit() {
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return VectorUnit::kAvx512;
  }
  return __builtin_cpu_supports("avx2") ? VectorUnit::kAvx2 : VectorUnit::kBaseline;
}

inline void relax_core() { __builtin_ia32_pause(); }

#else

template <class Body>
void run_on(VectorUnit /*unit*/, Body& body) {
  run_on_baseline(body);
}

inline VectorUnit best_vector_unit() { return VectorUnit::kBaseline; }
inline void relax_core() {}

#endif

}  // namespace tutti
