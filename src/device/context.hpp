// The execution context: everything that the algorithms need from the hardware, bound at compile time.
//
// Each thread has a context object. A launch is a grid of blocks, whose size is a power of two. No code
// assumes a wave size, and only barrier_before_headers() in device/ll_lines.hpp assumes that threads run in
// lockstep.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "layout/staging.hpp"
#include "support/minifloat.hpp"

namespace tutti {

/// kStreaming is for data that is touched once, and should not evict staging from the cache.
enum class CacheHint : std::uint8_t { kStreaming, kCached };

template <class Ctx>
concept Context = requires(Ctx ctx, std::byte* bytes, std::uint64_t* word, LlLine line) {
  { ctx.thread() } -> std::same_as<std::uint32_t>;
  { ctx.threads() } -> std::same_as<std::uint32_t>;
  { ctx.block() } -> std::same_as<std::uint32_t>;
  { ctx.blocks() } -> std::same_as<std::uint32_t>;

  // A warp is kWarpSize adjacent threads, whose accesses coalesce. Blocks that call copy() have whole warps.
  { Ctx::kWarpSize } -> std::same_as<const std::uint32_t&>;
  { Ctx::log2(1U) } -> std::same_as<int>;  // rounded down

  // Block barriers. any() also returns the OR of its arguments. drain_and_barrier() also waits for each
  // thread's stores, so that a later release() by any one thread covers the stores of the whole block.
  ctx.barrier();
  { ctx.any(true) } -> std::same_as<bool>;
  ctx.drain_and_barrier();

  // System-scope fences, and relaxed system-scope accesses to flags.
  ctx.release();
  ctx.acquire();
  { ctx.load_line(bytes) } -> std::same_as<LlLine>;
  ctx.store_line(bytes, line);
  ctx.load_line_if(true, bytes, line);  // predicated, without a branch
  ctx.store_line_if(true, bytes, line);
  { ctx.load_word(word) } -> std::same_as<std::uint64_t>;
  ctx.store_word(word, 0);

  // Atomics on a word in the device's own memory. increment() returns the old value.
  { ctx.increment(word) } -> std::same_as<std::uint64_t>;
  ctx.add(word, 0);
  ctx.atomic_max(word, 0);

  // Data access. A Pack is the widest access, and needs kPackAlignment. kSingleThread means that a block is
  // one CPU thread. Such a context also has copy(); streams(), which tells whether copy() is the best way to
  // write to an address; vectorised(), which runs a loop on the CPU's best vector unit; and
  // reduce_leading_bytes().
  { Ctx::kPackAlignment } -> std::same_as<const std::size_t&>;
  { Ctx::kSingleThread } -> std::same_as<const bool&>;
  { ctx.template load<CacheHint::kStreaming, typename Ctx::Pack>(bytes) } -> std::same_as<typename Ctx::Pack>;
  ctx.template store<CacheHint::kCached>(bytes, typename Ctx::Pack{});
  { Ctx::widen_fp8_pair(Minifloat{}, std::uint16_t{}) } -> std::same_as<FloatPair>;
  { Ctx::narrow_fp8_pair(Minifloat{}, FloatPair{}) } -> std::same_as<std::uint16_t>;
  { Ctx::widen_half(std::uint16_t{}) } -> std::same_as<float>;
  { Ctx::narrow_half(0.0F) } -> std::same_as<std::uint16_t>;
  { Ctx::narrow_bfloat16(0.0F) } -> std::same_as<std::uint16_t>;

  // Lets the stream's next kernel start, up to its first memory access. Call it only once every peer's data
  // has arrived: that kernel takes compute units, which a late peer on this GPU may need.
  ctx.launch_dependents();

  // Called after posting to the proxy FIFO. A CPU context then does the proxy's work itself, and can also
  // send straight from user buffers (kernels/host/proxy_hooks.hpp).
  ctx.progress_proxy();

  // Call pause(n) after the n-th failed poll. It returns true when the timeout and abort checks are due.
  { ctx.pause(1U) } -> std::same_as<bool>;
  { ctx.clock() } -> std::same_as<std::uint64_t>;
  { Ctx::kCanTrace } -> std::same_as<const bool&>;
  // The number of ranks in a specialized kernel (kernels/specialized.hpp), else 0.
  { Ctx::kRanks } -> std::same_as<const int&>;
};

template <Context Ctx>
inline constexpr bool kSpecialized = Ctx::kRanks != 0;

}  // namespace tutti
