// The work descriptor of the kernel that waits for a GEMM's tiles.
#pragma once

#include <cstdint>

namespace tutti {

/// Waits until the application's kernel has reported `elements` elements as stored (include/tutti/tiles.h).
struct TileWait {
  std::uint64_t* stored = nullptr;
  std::uint64_t elements = 0;
};

}  // namespace tutti
