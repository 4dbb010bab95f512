// The work descriptor of algorithms/link_test.hpp, and the memory that it works on.
#pragma once

#include <array>
#include <cstdint>

#include "layout/staging.hpp"

namespace tutti {

enum class LinkVerdict : std::uint8_t {
  kGood,
  kLost,     ///< the flag of round 1, sent by an earlier launch, has not arrived
  kTimeout,  ///< the flag of a later round has not arrived in time
  kStale,    ///< a flag arrived before its data
};

struct LinkTest {
  static constexpr int kCapacity = 64;
  static constexpr std::uint32_t kSampleWords = 256;

  /// One sample for even rounds and one for odd rounds.
  using Samples = std::array<std::array<std::uint64_t, kSampleWords>, 2>;

  /// The part of a staging buffer that belongs to one peer.
  struct Slot {
    alignas(kCacheLineBytes) std::uint64_t flag;     ///< the peer's latest round
    alignas(kCacheLineBytes) std::uint64_t verdict;  ///< the LinkVerdict of the buffer's owner
    alignas(kCacheLineBytes) Samples pushed;
  };

  /// For testing zero copy: one peer's part of a buffer that is allocated like a user buffer.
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
  bool sends_only = false;    ///< the launch sends round 1 and checks nothing
  std::uint64_t timeout = 0;  ///< in clock ticks, for each wait
  int count = 0;
  std::array<Link, kCapacity> links{};
};

}  // namespace tutti
