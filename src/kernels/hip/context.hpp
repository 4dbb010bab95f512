// The execution context (device/context.hpp) on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/context.hpp"
#include "kernels/hip/intrinsics.hpp"
#include "kernels/hip/kernels.hpp"
#include "layout/work.hpp"

namespace tutti {

struct GpuContext : intrinsics::VotingBarrier {
  static_assert(kMaxThreads <= kMaxBlockThreads);

  using Pack = intrinsics::Pack128;
  static constexpr std::size_t kPackAlignment = sizeof(Pack);
  static constexpr std::uint32_t kWarpSize = Grid::kWarpSize;
  static constexpr bool kSingleThread = false;
  static constexpr bool kCanTrace = true;
  static constexpr int kRanks = 0;

  /// The kernel may have started before the previous one has ended, so it creates its context first.
  TUTTI_DEVICE GpuContext() { intrinsics::wait_for_previous_kernel(); }
  static TUTTI_DEVICE void launch_dependents() { intrinsics::launch_dependents(); }

  static TUTTI_DEVICE std::uint32_t thread() { return threadIdx.x; }
  static TUTTI_DEVICE std::uint32_t threads() { return blockDim.x; }
  static TUTTI_DEVICE std::uint32_t block() { return blockIdx.x; }
  static TUTTI_DEVICE std::uint32_t blocks() { return gridDim.x; }
  static TUTTI_DEVICE int log2(std::uint32_t value) { return 31 - __clz(static_cast<int>(value)); }

  static TUTTI_DEVICE void barrier() { __syncthreads(); }
  static TUTTI_DEVICE void drain_and_barrier() {
    intrinsics::drain();
    __syncthreads();
  }
  static TUTTI_DEVICE void release() { intrinsics::release(); }
  static TUTTI_DEVICE void acquire() { intrinsics::acquire(); }

  static TUTTI_DEVICE LlLine load_line(const std::byte* from) {
    return intrinsics::load_line(reinterpret_cast<const std::uint64_t*>(from));
  }
  static TUTTI_DEVICE void store_line(std::byte* to, LlLine line) {
    intrinsics::store_line(reinterpret_cast<std::uint64_t*>(to), line);
  }
  static TUTTI_DEVICE void load_line_if(bool predicate, const std::byte* from, LlLine& line) {
    intrinsics::load_line_if(predicate, reinterpret_cast<const std::uint64_t*>(from), line);
  }
  static TUTTI_DEVICE void store_line_if(bool predicate, std::byte* to, LlLine line) {
    intrinsics::store_line_if(predicate, reinterpret_cast<std::uint64_t*>(to), line);
  }
  static TUTTI_DEVICE std::uint64_t load_word(const std::uint64_t* from) {
    return intrinsics::load_word(from);
  }
  static TUTTI_DEVICE void store_word(std::uint64_t* to, std::uint64_t word) {
    intrinsics::store_word(to, word);
  }
  static TUTTI_DEVICE std::uint64_t increment(std::uint64_t* word) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(word), 1ULL);
  }
  static TUTTI_DEVICE void add(std::uint64_t* word, std::uint64_t value) { intrinsics::add(word, value); }
  static TUTTI_DEVICE void atomic_max(std::uint64_t* word, unsigned long long value) {
    atomicMax(reinterpret_cast<unsigned long long*>(word), value);
  }

  template <CacheHint kHint, class Unit>
  static TUTTI_DEVICE Unit load(const std::byte* from) {
    const auto* unit = reinterpret_cast<const Unit*>(from);
    return kHint == CacheHint::kStreaming ? intrinsics::load_streaming(unit) : *intrinsics::as_global(unit);
  }
  template <CacheHint kHint, class Unit>
  static TUTTI_DEVICE void store(std::byte* to, Unit unit) {
    if constexpr (kHint == CacheHint::kStreaming) {
      intrinsics::store_streaming(reinterpret_cast<Unit*>(to), unit);
    } else {
      *intrinsics::as_global(reinterpret_cast<Unit*>(to)) = unit;
    }
  }

  static TUTTI_DEVICE FloatPair widen_fp8_pair(const Minifloat& format, std::uint16_t codes) {
    return intrinsics::widen_fp8_pair(format, codes);
  }
  static TUTTI_DEVICE std::uint16_t narrow_fp8_pair(const Minifloat& format, FloatPair values) {
    return intrinsics::narrow_fp8_pair(format, values);
  }
  static TUTTI_DEVICE float widen_half(std::uint16_t code) { return intrinsics::widen_half(code); }
  static TUTTI_DEVICE std::uint16_t narrow_half(float value) { return intrinsics::narrow_half(value); }
  static TUTTI_DEVICE std::uint16_t narrow_bfloat16(float value) {
    return intrinsics::narrow_bfloat16(value);
  }

  static TUTTI_DEVICE void progress_proxy() {}

  /// Returns true about once a millisecond. KernelStatus::abort is in host memory, and reading it more often
  /// would load the bus.
  static TUTTI_DEVICE bool pause(std::uint32_t polls) {
    intrinsics::relax();
    return polls % 4096 == 0;
  }
  static TUTTI_DEVICE std::uint64_t clock() { return intrinsics::clock(); }
};

/// The context of the specialized kernels (kernels/specialized.hpp).
template <int kKnownRanks>
struct SpecializedContext : GpuContext {
  static constexpr bool kCanTrace = false;
  static constexpr int kRanks = kKnownRanks;
};

}  // namespace tutti
