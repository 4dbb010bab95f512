// A rank's stream and element type, with helpers to allocate, upload and download.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "bert/elements.hpp"
#include "harness/platform.hpp"

namespace tutti::bert {

struct Queue {
  Type type = Type::kFloat;
  tuttiStream_t stream = nullptr;  ///< null on the host back end, where calls are synchronous

  [[nodiscard]] std::size_t bytes(std::size_t elements) const { return elements * size_of(type); }

  [[nodiscard]] harness::Buffer allocate(std::size_t elements) const {
    return harness::allocate(bytes(elements));
  }

  /// Uploads `items` without conversion.
  template <class T>
  [[nodiscard]] harness::Buffer upload(const std::vector<T>& items) const {
    const std::span<const std::byte> from = std::as_bytes(std::span(items));
    harness::Buffer buffer = harness::allocate(from.size());
    harness::copy(buffer.get(), from.data(), from.size(), stream);
    return buffer;
  }

  [[nodiscard]] harness::Buffer upload_elements(std::span<const float> values) const {
    return upload(narrowed(type, values));
  }

  [[nodiscard]] std::vector<float> download_elements(const std::byte* elements, std::size_t count) const {
    std::vector<std::byte> copy(bytes(count));
    harness::copy(copy.data(), elements, copy.size(), stream);
    return widened(type, copy.data(), count);
  }
};

}  // namespace tutti::bert
