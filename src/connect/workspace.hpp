// Device memory for a group's backlog and snapshots. A communicator's launches run in order and share it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <vector>

#include "backend/runtime.hpp"

namespace tutti {

class Workspace {
 public:
  /// The caller owns `memory`. An initial buffer saves most groups an allocation.
  void set_memory(std::byte* memory, std::size_t bytes) {
    memory_ = memory;
    bytes_ = bytes;
  }

  /// Expects the device to be current. Smaller, earlier allocations are kept: graphs may still use them, and
  /// freeing them would wait for the device.
  std::byte* reserve(std::size_t bytes) {
    if (bytes <= bytes_) return memory_;
    const std::size_t grown = std::max(bytes, 2 * bytes_);
    set_memory(allocations_.emplace_back(backend::allocate_ordinary(grown)).get(), grown);
    allocated_ += grown;
    return memory_;
  }

  /// Thread-safe.
  [[nodiscard]] std::size_t allocated_bytes() const { return allocated_; }

 private:
  std::byte* memory_ = nullptr;
  std::size_t bytes_ = 0;
  std::vector<backend::Memory> allocations_;
  std::atomic<std::size_t> allocated_{0};
};

}  // namespace tutti
