// Reads words that kernels write.
#pragma once

#include <atomic>
#include <cstdint>

namespace tutti {

/// Reads a word that kernels may be writing. The acquire pairs with their release.
inline std::uint64_t load_acquire(std::uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

}  // namespace tutti
