// The execution context of the stand-in's kernels. A block is one thread that takes the GPU code paths of the
// algorithms. Every access is checked against the machine's mappings and link faults.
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
  static constexpr auto widen_fp8_pair = HostContext::widen_fp8_pair;
  static constexpr auto narrow_fp8_pair = HostContext::narrow_fp8_pair;
  static constexpr auto widen_half = HostContext::widen_half;
  static constexpr auto narrow_half = HostContext::narrow_half;
  static constexpr auto narrow_bfloat16 = HostContext::narrow_bfloat16;
  static constexpr auto clock = HostContext::clock;

  static float group_reduce(float value, std::uint32_t /*group*/, auto /*combine*/) { return value; }
  static void barrier() {}
  static void drain_and_barrier() {}
  static void release() {}  // every flag store is a release, and every flag load an acquire
  static void acquire() {}
  static void launch_dependents() {}
  static void progress_proxy() {}

  void load_line_if(bool predicate, const std::byte* from, LlLine& line) {
    if (predicate) line = load_line(from);
  }
  void store_line_if(bool predicate, std::byte* to, LlLine line) {
    if (predicate) store_line(to, line);
  }
  LlLine load_line(const std::byte* from) {
    mapping_of(from);
    return HostContext::load_line(from);
  }
  void store_line(std::byte* to, LlLine line) {
    if (stores_at_once(to, &line, sizeof line, true)) HostContext::store_line(to, line);
  }
  std::uint64_t load_word(const std::uint64_t* from) {
    mapping_of(from);
    return HostContext::load_word(from);
  }
  void store_word(std::uint64_t* to, std::uint64_t word) {
    if (stores_at_once(to, &word, sizeof word, true)) HostContext::store_word(to, word);
  }
  static void atomic_max(std::uint64_t* word, std::uint64_t value) {
    const std::atomic_ref shared(*word);
    for (std::uint64_t seen = shared; seen < value && !shared.compare_exchange_weak(seen, value);) {
    }
  }

  template <CacheHint kHint, class Unit>
  Unit load(const std::byte* from) {
    mapping_of(from);
    return HostContext::load<kHint, Unit>(from);
  }
  template <CacheHint, class Unit>
  void store(std::byte* to, Unit unit) {
    if (stores_at_once(to, &unit, sizeof unit, false)) std::memcpy(to, &unit, sizeof unit);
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

  /// The mapping that holds `address`. Crashes, as a GPU would, if this GPU has none.
  Mapping& mapping_of(const void* address);
  /// Counts a store and returns whether it takes effect now. If not, the link has lost it or holds it back.
  bool stores_at_once(void* to, const void* data, std::size_t bytes, bool is_flag);

  int gpu_;
  std::uint32_t block_;
  std::uint32_t blocks_;
  std::vector<Mapping> mappings_;  ///< those that this block has used
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> held_;
};

}  // namespace tutti::stand_in
