// Bytes after a buffer that no call may change.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "harness/platform.hpp"

namespace tutti::harness {

/// The most that a block moves in one round, for all ranks together.
inline constexpr std::size_t kWidestGuard = std::size_t{128} << 10;

/// How wide the guard after a buffer of `bytes` is. A kernel that misses the end goes on with each rank's
/// next piece. Pieces are shares of the buffer, rounded up to 128 bytes, so a small buffer needs only a small
/// guard.
constexpr std::size_t guard_bytes(std::size_t bytes, int ranks) {
  return std::min(bytes + 256 * static_cast<std::size_t>(ranks), kWidestGuard);
}

/// Differs between ranks, so that a copy of one's guard into another's shows.
constexpr std::byte guard_value(int rank) { return static_cast<std::byte>(0xa5 + rank); }

/// A guard in device memory, which must have room for it.
class Guard {
 public:
  Guard(std::byte* begin, std::size_t bytes, std::byte value, tuttiStream_t stream)
      : begin_(begin), bytes_(bytes), value_(value), stream_(stream) {
    copy(begin, std::vector(bytes, value).data(), bytes, stream);
  }

  [[nodiscard]] std::size_t changed_bytes() const {
    std::vector<std::byte> found(bytes_);
    copy(found.data(), begin_, bytes_, stream_);
    if (found == std::vector(bytes_, value_)) return 0;  // much faster than counting, if not optimised
    return bytes_ - static_cast<std::size_t>(std::ranges::count(found, value_));
  }

 private:
  std::byte* begin_;
  std::size_t bytes_;
  std::byte value_;
  tuttiStream_t stream_;
};

}  // namespace tutti::harness
