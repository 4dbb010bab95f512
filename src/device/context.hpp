// The execution context: all that the algorithms need of the machine, bound at compile time.
//
// Each lane has a context object. A launch is a grid of blocks, each of a power of two of lanes.
// Nothing assumes a wave size, or, but for start_together() in packets.hpp, that lanes advance together.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "layout/staging.hpp"

namespace tutti {

/// Where bulk data lies. The caller's buffers pass by once and should not push the windows out of cache.
enum class BufferKind : std::uint8_t { kUser, kStaging };

template <class Ctx>
concept Context = requires(Ctx ctx, std::byte* bytes, std::uint64_t* word, typename Ctx::Pack pack) {
  { ctx.thread() } -> std::same_as<std::uint32_t>;
  { ctx.threads() } -> std::same_as<std::uint32_t>;
  { ctx.block() } -> std::same_as<std::uint32_t>;
  { ctx.blocks() } -> std::same_as<std::uint32_t>;

  // A team is so many neighbouring lanes, whose accesses merge. A block that moves bulk data has whole teams.
  { Ctx::kWarpSize } -> std::same_as<const std::uint32_t&>;
  { Ctx::log2(1U) } -> std::same_as<int>;  // rounded down

  // Block barriers. any() also votes. flush() also waits for each lane's stores, so that a release()
  // by any one lane afterwards covers the whole block's.
  ctx.barrier();
  { ctx.any(true) } -> std::same_as<bool>;
  ctx.flush();

  // System-scope fences, and relaxed system-scope accesses to flags.
  ctx.release();
  ctx.acquire();
  { ctx.load_line(bytes) } -> std::same_as<LlLine>;
  ctx.store_line(bytes, LlLine{});
  { ctx.load_word(word) } -> std::same_as<std::uint64_t>;
  ctx.store_word(word, 0);

  // Atomic, on a word in the device's own memory. increment() gives the old value; raise() keeps the larger.
  { ctx.increment(word) } -> std::same_as<std::uint64_t>;
  ctx.add(word, 0);
  ctx.atomic_max(word, 0);

  // Bulk data: a Pack is the widest access, and needs kPackAlignment. kSingleThread says that a block is one
  // lane. It then has copy(); streams(), which says that copy() is the best way to write to an address; and
  // vectorised(), to run a loop on its best vector unit.
  { Ctx::kPackAlignment } -> std::same_as<const std::size_t&>;
  { Ctx::kSingleThread } -> std::same_as<const bool&>;
  { ctx.template load<BufferKind::kUser, typename Ctx::Pack>(bytes) } -> std::same_as<typename Ctx::Pack>;
  ctx.template store<BufferKind::kStaging>(bytes, pack);
  { Ctx::widen_half(std::uint16_t{}) } -> std::same_as<float>;
  { Ctx::narrow_half(0.0F) } -> std::same_as<std::uint16_t>;
  { Ctx::narrow_bfloat16(0.0F) } -> std::same_as<std::uint16_t>;

  // Follows entries in the proxy's mailbox. A CPU then does the proxy's work itself, and can send_direct() it
  // data.
  ctx.progress_proxy();

  // pause() follows the n-th fruitless poll; true when it is time to look at the clock and the abort word.
  { ctx.pause(1U) } -> std::same_as<bool>;
  { ctx.clock() } -> std::same_as<std::uint64_t>;
  { Ctx::kCanTrace } -> std::same_as<const bool&>;
  { Ctx::kRanks } -> std::same_as<const int&>;  // 0, but in the common case (kernels/specialized.hpp)
};

/// Such a context also has load_line_if() and store_line_if(), which skip an access without a jump.
template <Context Ctx>
inline constexpr bool kSpecialized = Ctx::kRanks != 0;

}  // namespace tutti
