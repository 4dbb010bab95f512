// Tests whether an address lies inside a span, and whether two ranges of addresses overlap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti {

inline bool lies_in(std::span<const std::byte> span, const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(span.data()) <
         span.size();
}

/// The addresses [begin, end). Empty by default.
struct AddressRange {
  std::uintptr_t begin = UINTPTR_MAX;
  std::uintptr_t end = 0;

  static AddressRange of(const void* buffer, std::size_t bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(buffer);
    return {address, address + bytes};
  }
  [[nodiscard]] bool overlaps(AddressRange other) const { return begin < other.end && other.begin < end; }
};

inline bool buffers_overlap(const void* one, std::size_t bytes, const void* other, std::size_t other_bytes) {
  return AddressRange::of(one, bytes).overlaps(AddressRange::of(other, other_bytes));
}

}  // namespace tutti
