// The work descriptor of algorithms/link_test.hpp, and the memory that it works on.
#pragma once

#include <array>
#include <cstdint>

#include "layout/staging.hpp"

namespace tutti {

enum class LinkVerdict : std::uint8_t {
  kGood,
  kLost,     ///< the first flag, sent by an earlier launch, has not come
  kTimeout,  ///< a later one has not come in time
  kStale,    ///< a flag has come before its data
};

struct LinkTest {
  static constexpr int kCapacity = 64;
  static constexpr std::uint32_t kSampleWords = 256;

  /// For the even rounds and the odd.
  using Samples = std::array<std::array<std::uint64_t, kSampleWords>, 2>;

  /// What a window holds for one peer.
  struct Slot {
    alignas(kCacheLineBytes) std::uint64_t flag;     ///< the peer's latest round
    alignas(kCacheLineBytes) std::uint64_t verdict;  ///< the owner's LinkVerdict
    alignas(kCacheLineBytes) Samples pushed;
  };

  /// What a buffer like the application's holds for one peer, in a test of zero copy.
  struct Buffer {
    Samples pushed;  ///< the peer writes, and the owner reads
    Samples pulled;  ///< the owner writes, and the peer reads
  };

  struct Link {
    Slot* local = nullptr;
    Slot* remote = nullptr;
    Buffer* own_buffer = nullptr;  ///< if set, the samples go through the two buffers and not the slots
    Buffer* peer_buffer = nullptr;
    int peer = 0;
    std::uint32_t rounds = 1;  ///< with more than 1, the two kernels must run at the same time
  };

  int rank = 0;
  bool sends_only = false;    ///< it only sends the first round
  std::uint64_t timeout = 0;  ///< in clock ticks, for each wait
  int count = 0;
  std::array<Link, kCapacity> links{};
};

}  // namespace tutti
