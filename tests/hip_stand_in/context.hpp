// The execution context of the stand-in's kernels. A block is one lane that takes a GPU's paths through the
// algorithms, and each of its accesses goes by the rules of the machine's memory.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <thread>
#include <vector>

#include "hip_stand_in/runtime.hpp"
#include "kernels/host/context.hpp"

namespace tutti::stand_in {

void count_stores(int gpu, int owner, std::uint64_t bytes);

class BlockContext {
 public:
  using Pack = std::array<std::uint32_t, 4>;
  static constexpr std::size_t kPackAlignment = sizeof(Pack);
  static constexpr std::uint32_t kWarpSize = 1;
  static constexpr bool kSingleThread = false;
  static constexpr bool kCanTrace = true;
  static constexpr int kRanks = 0;

  BlockContext(int gpu, std::uint32_t block, std::uint32_t blocks)
      : gpu_(gpu), block_(block), blocks_(blocks) {}
  BlockContext(const BlockContext&) = delete;
  BlockContext& operator=(const BlockContext&) = delete;
  ~BlockContext() {
    for (const auto& [to, data] : held_) std::ranges::copy(data, to);
    for (const Mapping& mapping : mappings_) count_stores(gpu_, mapping.region->owner, mapping.stored);
  }

  static std::uint32_t thread() { return 0; }
  static std::uint32_t threads() { return 1; }
  [[nodiscard]] std::uint32_t block() const { return block_; }
  [[nodiscard]] std::uint32_t blocks() const { return blocks_; }

  static constexpr auto log2 = HostContext::log2;
  static constexpr auto any = HostContext::any;
  static constexpr auto increment = HostContext::increment;
  static constexpr auto add = HostContext::add;
  static constexpr auto widen_half = HostContext::widen_half;
  static constexpr auto narrow_half = HostContext::narrow_half;
  static constexpr auto narrow_bfloat16 = HostContext::narrow_bfloat16;
  static constexpr auto clock = HostContext::clock;

  static void barrier() {}
  static void flush() {}
  static void release() {}  // every flag's store is one, and every load an acquire
  static void acquire() {}
  static void progress_proxy() {}

  LlLine load_line(const std::byte* from) {
    reach(from);
    return HostContext::load_line(from);
  }
  void store_line(std::byte* to, LlLine lines) {
    if (passes(to, &lines, sizeof lines, true)) HostContext::store_line(to, lines);
  }
  std::uint64_t load_word(const std::uint64_t* from) {
    reach(from);
    return HostContext::load_word(from);
  }
  void store_word(std::uint64_t* to, std::uint64_t word) {
    if (passes(to, &word, sizeof word, true)) HostContext::store_word(to, word);
  }
  static void atomic_max(std::uint64_t* word, std::uint64_t value) {
    const std::atomic_ref shared(*word);
    for (std::uint64_t seen = shared; seen < value && !shared.compare_exchange_weak(seen, value);) {
    }
  }

  template <BufferKind kBufferKind, class Unit>
  Unit load(const std::byte* from) {
    reach(from);
    return HostContext::load<kBufferKind, Unit>(from);
  }
  template <BufferKind, class Unit>
  void store(std::byte* to, Unit unit) {
    if (passes(to, &unit, sizeof unit, false)) std::memcpy(to, &unit, sizeof unit);
  }

  static bool pause(std::uint32_t /*polls*/) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    return true;
  }

 private:
  struct Mapping {
    std::shared_ptr<Region> region;
    LinkFault fault = LinkFault::kNone;
    std::uint64_t stored = 0;
  };

  /// Crashes, as a GPU would, unless the address is mapped for this one.
  Mapping& reach(const void* address);
  /// Whether a store takes effect now.
  bool passes(void* to, const void* data, std::size_t bytes, bool is_flag);

  int gpu_;
  std::uint32_t block_;
  std::uint32_t blocks_;
  std::vector<Mapping> mappings_;  ///< that it has used
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> held_;
};

}  // namespace tutti::stand_in
