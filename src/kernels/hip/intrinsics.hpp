// The device code that differs between AMD and NVIDIA.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "layout/staging.hpp"
#include "support/minifloat.hpp"
#include "support/portable.hpp"

#if defined(__HIP__)

#include <hip/hip_runtime.h>

// On AMD, kernel arguments are never copied to the stack, so no attribute is needed.
#define TUTTI_GRID_CONSTANT

namespace tutti::intrinsics {

using Pack128 = std::uint32_t __attribute__((ext_vector_type(4)));

/// Waits for this wave's stores, which a barrier on gfx9 does not do. Later targets count stores separately.
TUTTI_DEVICE void drain() {
#if defined(__GFX12__)
  asm volatile("s_wait_storecnt 0x0" ::: "memory");
#elif defined(__GFX10__) || defined(__GFX11__)
  asm volatile("s_waitcnt_vscnt null, 0x0" ::: "memory");
#elif defined(__HIP_DEVICE_COMPILE__)
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
}

/// An assembly label, by which tools/amd_ordering finds the end of a release. Emits no instruction.
TUTTI_DEVICE void mark_release() { asm volatile("tutti_released_%=:" ::: "memory"); }

/// clang may drop the wait after the fence's cache write-back (gfx90a, gfx942), and then a flag can overtake
/// its data. So drain() waits explicitly.
TUTTI_DEVICE void release() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  drain();
  mark_release();
}
TUTTI_DEVICE void acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }

/// A block barrier that also returns the OR of the threads' votes. __syncthreads_or() takes three barriers.
class VotingBarrier {
 public:
  VotingBarrier() = default;
  VotingBarrier(const VotingBarrier&) = delete;
  VotingBarrier& operator=(const VotingBarrier&) = delete;

  /// Calls alternate between two words: the next call's barrier separates a word's reads from its next
  /// writes.
  TUTTI_DEVICE bool any(bool vote) {
    __shared__ std::uint64_t words[2];  // a byte for each wave
    turn_ ^= 1;
    reinterpret_cast<std::byte*>(&words[turn_])[threadIdx.x / warpSize] = static_cast<std::byte>(__any(vote));
    __syncthreads();
    const std::uint32_t waves = (blockDim.x + warpSize - 1) / warpSize;
    return (words[turn_] << (64 - 8 * waves)) != 0;  // the shift drops the bytes of absent waves
  }

  static constexpr std::uint32_t kMaxBlockThreads = 8 * 32;  // 8 waves of 32 lanes

 private:
  int turn_ = 0;
};

/// A pointer that was loaded from memory might point to LDS, so it gets flat instructions. Those may complete
/// out of order, so the use of one load's result would wait for all later loads and stores too.
template <class T>
TUTTI_DEVICE auto as_global(T* address) {
  return (T __attribute__((address_space(1)))*)address;
}

TUTTI_DEVICE std::uint64_t load_word(const std::uint64_t* from) {
  return __hip_atomic_load(as_global(from), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
TUTTI_DEVICE void store_word(std::uint64_t* to, std::uint64_t word) {
  __hip_atomic_store(as_global(to), word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

TUTTI_DEVICE void add(std::uint64_t* word, std::uint64_t value) {
  __hip_atomic_fetch_add(as_global(word), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

/// Two 8-byte loads: clang has no 16-byte access with a memory scope, and inserts no s_waitcnt for a load in
/// inline assembly.
TUTTI_DEVICE LlLine load_line(const std::uint64_t* from) { return {load_word(from), load_word(from + 1)}; }

/// One 16-byte store with the modifiers of store_word(), so that a wave writes whole cache lines. With two
/// 8-byte stores, each cache line would cross the link twice, half full. Only drain() waits for this store.
TUTTI_DEVICE void store_line(std::uint64_t* to, LlLine line) {
  [[maybe_unused]] const auto pack = std::bit_cast<Pack128>(line);
  // clang inserts no wait states around inline assembly. On gfx9, the store needs them after a read of an
  // AGPR or a load that XNACK may replay, and before an instruction that overwrites its data.
#if defined(__gfx942__) || defined(__gfx950__)
  asm volatile("s_nop 1\n global_store_dwordx4 %0, %1, off sc0 sc1\n s_nop 1" ::"v"(to), "v"(pack)
               : "memory");
#elif defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx1030__)
  asm volatile("s_nop 1\n global_store_dwordx4 %0, %1, off\n s_nop 1" ::"v"(to), "v"(pack) : "memory");
#elif defined(__GFX11__)
  asm volatile("global_store_b128 %0, %1, off" ::"v"(to), "v"(pack) : "memory");
#elif defined(__gfx1200__) || defined(__gfx1201__)
  asm volatile("global_store_b128 %0, %1, off scope:SCOPE_SYS" ::"v"(to), "v"(pack) : "memory");
#else
  store_word(to, line.low);
  store_word(to + 1, line.high);
#endif
}
TUTTI_DEVICE void load_line_if(bool predicate, const std::uint64_t* from, LlLine& line) {
  if (predicate) line = load_line(from);
}
TUTTI_DEVICE void store_line_if(bool predicate, std::uint64_t* to, LlLine line) {
  if (predicate) store_line(to, line);
}

template <class Unit>
TUTTI_DEVICE Unit load_streaming(const Unit* from) {
  return __builtin_nontemporal_load(as_global(from));
}
template <class Unit>
TUTTI_DEVICE void store_streaming(Unit* to, Unit unit) {
  __builtin_nontemporal_store(unit, as_global(to));
}

using tutti::narrow_fp8_pair;
using tutti::widen_fp8_pair;
TUTTI_DEVICE float widen_half(std::uint16_t code) { return std::bit_cast<_Float16>(code); }
TUTTI_DEVICE std::uint16_t narrow_half(float value) {
  return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
}
TUTTI_DEVICE std::uint16_t narrow_bfloat16(float value) { return tutti::narrow_bfloat16(value); }

/// The `value` of the thread whose index differs by the bits of `mask`, which is less than 32.
TUTTI_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor(value, mask, 32); }

// Nothing to do: a kernel starts only after the previous one has ended.
TUTTI_DEVICE void wait_for_previous_kernel() {}
TUTTI_DEVICE void launch_dependents() {}

TUTTI_DEVICE void relax() { __builtin_amdgcn_s_sleep(1); }
TUTTI_DEVICE std::uint64_t clock() { return static_cast<std::uint64_t>(wall_clock64()); }

}  // namespace tutti::intrinsics

#else

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

// Without this, a kernel that takes an argument's address first copies it to its stack.
#define TUTTI_GRID_CONSTANT __grid_constant__

namespace tutti::intrinsics {

using Pack128 = uint4;

/// Nothing to do: a barrier orders the block's stores before a later fence by any of its threads.
TUTTI_DEVICE void drain() {}

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 13
TUTTI_DEVICE void release() { asm volatile("fence.release.sys;" ::: "memory"); }
TUTTI_DEVICE void acquire() { asm volatile("fence.acquire.sys;" ::: "memory"); }
#else
TUTTI_DEVICE void release() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
TUTTI_DEVICE void acquire() { release(); }
#endif

struct VotingBarrier {
  static TUTTI_DEVICE bool any(bool vote) { return __syncthreads_or(vote ? 1 : 0) != 0; }
  static constexpr std::uint32_t kMaxBlockThreads = 1024;
};

TUTTI_DEVICE std::uint64_t load_word(const std::uint64_t* from) {
  std::uint64_t word;
  asm volatile("ld.relaxed.sys.global.b64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}
TUTTI_DEVICE void store_word(std::uint64_t* to, std::uint64_t word) {
  asm volatile("st.relaxed.sys.global.b64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}

/// In a kernel that has fences, atomicAdd() waits for the old value even if that is unused.
TUTTI_DEVICE void add(std::uint64_t* word, std::uint64_t value) {
  asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// One 16-byte instruction, in which each 8-byte half is atomic.
TUTTI_DEVICE LlLine load_line(const std::uint64_t* from) {
  LlLine line;
  asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(line.low), "=l"(line.high)
               : "l"(from)
               : "memory");
  return line;
}
TUTTI_DEVICE void store_line(std::uint64_t* to, LlLine line) {
  asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::"l"(to), "l"(line.low), "l"(line.high)
               : "memory");
}

// Predicated in assembly: with an `if`, the compiler computes the address only after the condition is known.
TUTTI_DEVICE void load_line_if(bool predicate, const std::uint64_t* from, LlLine& line) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2]; }"
               : "+l"(line.low), "+l"(line.high)
               : "l"(from), "r"(predicate ? 1 : 0)
               : "memory");
}
TUTTI_DEVICE void store_line_if(bool predicate, std::uint64_t* to, LlLine line) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.relaxed.sys.global.v2.b64 [%0], {%1, %2}; }"
               :
               : "l"(to), "l"(line.low), "l"(line.high), "r"(predicate ? 1 : 0)
               : "memory");
}

template <class T>
TUTTI_DEVICE T* as_global(T* address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

template <class Unit>
TUTTI_DEVICE Unit load_streaming(const Unit* from) {
  return __ldcs(as_global(from));
}
template <class Unit>
TUTTI_DEVICE void store_streaming(Unit* to, Unit unit) {
  __stcs(to, unit);
}

TUTTI_DEVICE float widen_half(std::uint16_t code) { return __half2float(__ushort_as_half(code)); }
TUTTI_DEVICE std::uint16_t narrow_half(float value) { return __half_as_ushort(__float2half_rn(value)); }
TUTTI_DEVICE std::uint16_t narrow_bfloat16(float value) {
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

// NVIDIA's GPUs have only OCP's two encodings of fp8, and convert them in hardware from sm_89 on.
#if __CUDA_ARCH__ >= 890
/// E5M2 is the upper byte of a half.
TUTTI_DEVICE FloatPair widen_fp8_pair(const Minifloat& format, std::uint16_t codes) {
  const auto from_e4m3 = std::bit_cast<std::uint32_t>(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
  const std::uint32_t halves = format.mantissa_bits == 3 ? from_e4m3 : __byte_perm(codes, 0, 0x1404);
  return {widen_half(static_cast<std::uint16_t>(halves)),
          widen_half(static_cast<std::uint16_t>(halves >> 16))};
}
/// The hardware saturates infinities too, which E5M2 must keep.
TUTTI_DEVICE std::uint16_t narrow_fp8_pair(const Minifloat& format, FloatPair values) {
  const float2 pair{values[0], values[1]};
  const std::uint16_t e4m3 = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
  const std::uint16_t e5m2 = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2);
  return format.mantissa_bits == 3 ? e4m3 : e5m2 + (isinf(pair.x) ? 1 : 0) + (isinf(pair.y) ? 0x100 : 0);
}
#else
using tutti::narrow_fp8_pair;
using tutti::widen_fp8_pair;
#endif

TUTTI_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0U, value, mask); }

// For programmatic dependent launch (backend/hip/dependent_launch.hpp).
#if __CUDA_ARCH__ >= 900
TUTTI_DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
TUTTI_DEVICE void launch_dependents() { asm volatile("griddepcontrol.launch_dependents;"); }
#else
TUTTI_DEVICE void wait_for_previous_kernel() {}
TUTTI_DEVICE void launch_dependents() {}
#endif

TUTTI_DEVICE void relax() {}
TUTTI_DEVICE std::uint64_t clock() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace tutti::intrinsics

#endif
