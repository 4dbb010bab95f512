// Device memory for a group's backlog and snapshots. A communicator's launches run in order, and so can share
// it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <vector>

#include "backend/runtime.hpp"

namespace tutti {

class Workspace {
 public:
  /// Memory that the caller owns, and that spares most groups an allocation.
  void start_with(std::byte* memory, std::size_t bytes) {
    memory_ = memory;
    bytes_ = bytes;
  }

  /// Expects the device to be current. What it outgrows is kept: graphs may use it, and to free it would wait
  /// for the device.
  std::byte* reserve(std::size_t bytes) {
    if (bytes <= bytes_) return memory_;
    const std::size_t grown = std::max(bytes, 2 * bytes_);
    start_with(allocations_.emplace_back(backend::allocate_ordinary(grown)).get(), grown);
    allocated_ += grown;
    return memory_;
  }

  /// For any thread.
  [[nodiscard]] std::size_t allocated_bytes() const { return allocated_; }

 private:
  std::byte* memory_ = nullptr;
  std::size_t bytes_ = 0;
  std::vector<backend::Memory> allocations_;
  std::atomic<std::size_t> allocated_{0};
};

}  // namespace tutti
