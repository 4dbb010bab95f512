// Non-temporal stores, which bypass the cache and save a CPU from reading the lines that it will overwrite.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "support/math.hpp"

namespace tutti {

/// The smallest output that is written with non-temporal stores. Such an output and its input fill the
/// last-level cache, so the application would not find the result there anyway.
inline std::size_t min_streamed_bytes() {
  static const auto bytes =
      static_cast<std::size_t>(std::clamp(sysconf(_SC_LEVEL3_CACHE_SIZE) / 2, 4L * kMiB, 16L * kMiB));
  return bytes;
}

/// memcpy with non-temporal stores. A final fence orders them like ordinary stores.
inline void stream_copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::size_t done = 0;
#if defined(__x86_64__)
  constexpr std::size_t kLine = 64;
  done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; done + kLine <= bytes; done += kLine) {
    for (std::size_t at = done; at < done + kLine; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace tutti
