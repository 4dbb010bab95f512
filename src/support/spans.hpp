// Tests whether an address lies inside a span.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti {

inline bool lies_in(std::span<const std::byte> span, const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(span.data()) <
         span.size();
}

}  // namespace tutti
