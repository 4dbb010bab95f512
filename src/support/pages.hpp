// Anonymous mmap pages: zeroed, and not backed by memory until first touched.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <functional>
#include <memory>

#include "support/error.hpp"

namespace tutti {

inline std::unique_ptr<std::byte, std::function<void(std::byte*)>> allocate_pages(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_system(fmt::format("allocate {} bytes", bytes));
  return {static_cast<std::byte*>(memory), [bytes](std::byte* address) { munmap(address, bytes); }};
}

}  // namespace tutti
