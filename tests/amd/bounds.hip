// Uses of clip() in which clang 21 has deleted the bounds test. bounds_test.py compiles them for a GPU and
// runs the result. `planted` is a clip() written in the way that provokes the miscompilation.
#include "support/math.hpp"

#define PROBE extern "C" __attribute__((device, used)) std::uint64_t

namespace {

constexpr std::uint32_t planted(std::uint64_t offset, std::uint32_t most, std::uint64_t total) {
  return offset < total ? static_cast<std::uint32_t>(tutti::min_of(total - offset, most)) : 0;
}

using tutti::clip;

}  // namespace

#define PROBES(function)                                                                    \
  PROBE function##_bytes(std::uint64_t offset, std::uint32_t most, std::uint64_t total) {   \
    return function(offset, most, total);                                                   \
  }                                                                                         \
  PROBE function##_has_any(std::uint64_t offset, std::uint32_t most, std::uint64_t total) { \
    return function(offset, most, total) != 0 ? 1 : 0;                                      \
  }                                                                                         \
  PROBE function##_end(std::uint64_t offset, std::uint32_t most, std::uint64_t total) {     \
    const std::uint32_t bytes = function(offset, most, total);                              \
    return bytes == 0 ? total : offset + bytes;                                             \
  }

PROBES(clip)
PROBES(planted)
