// Guard bytes after a buffer, which detect out-of-bounds writes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "harness/platform.hpp"

namespace tutti::harness {

/// The maximum that a block moves in one round, summed over all ranks.
inline constexpr std::size_t kMaxGuardBytes = std::size_t{128} << 10;

/// The size of the guard after a buffer of `bytes`. A kernel that overruns continues with each rank's next
/// piece. A piece is a fraction of the buffer, rounded up to 128 bytes, so a small buffer needs
/// only a small guard.
constexpr std::size_t guard_bytes(std::size_t bytes, int ranks) {
  return std::min(bytes + 256 * static_cast<std::size_t>(ranks), kMaxGuardBytes);
}

/// Differs between ranks, so that copying one rank's guard over another's is detected.
constexpr std::byte guard_value(int rank) { return static_cast<std::byte>(0xa5 + rank); }

/// Writes a guard at `begin`, in device memory that must have room for `bytes`.
class Guard {
 public:
  Guard(std::byte* begin, std::size_t bytes, std::byte value, tuttiStream_t stream)
      : begin_(begin), bytes_(bytes), value_(value), stream_(stream) {
    copy(begin, std::vector(bytes, value).data(), bytes, stream);
  }

  [[nodiscard]] std::size_t changed_bytes() const {
    std::vector<std::byte> found(bytes_);
    copy(found.data(), begin_, bytes_, stream_);
    if (found == std::vector(bytes_, value_)) return 0;  // faster than count() in a debug build
    return bytes_ - static_cast<std::size_t>(std::ranges::count(found, value_));
  }

 private:
  std::byte* begin_;
  std::size_t bytes_;
  std::byte value_;
  tuttiStream_t stream_;
};

}  // namespace tutti::harness
