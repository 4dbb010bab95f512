// Bounds-checked reading of untrusted bytes.
#pragma once

#include <fmt/core.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace tutti::audit {

static_assert(std::endian::native == std::endian::little, "fields are read as they lie");

using Bytes = std::span<const char>;

/// Thrown when a file cannot be audited.
class AuditError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw AuditError(fmt::format(format, std::forward<Args>(args)...));
}

inline std::string_view text_of(Bytes bytes) { return {bytes.data(), bytes.size()}; }

/// `what` names the range in the error message if the range is out of bounds.
inline Bytes slice(Bytes bytes, std::uint64_t offset, std::uint64_t size, std::string_view what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    refuse("truncated or damaged: {} needs {} bytes at offset {} of {}", what, size, offset, bytes.size());
  }
  return bytes.subspan(offset, size);
}

/// Reads fields sequentially. `what` names the structure in error messages.
class Reader {
 public:
  Reader(Bytes bytes, std::string_view what, std::uint64_t offset = 0)
      : bytes_(bytes), what_(what), offset_(offset) {}

  Bytes take(std::uint64_t size) {
    const Bytes part = slice(bytes_, offset_, size, what_);
    offset_ += size;
    return part;
  }

  template <class Field>
  Field take() {
    Field field;
    std::memcpy(&field, take(sizeof(Field)).data(), sizeof(Field));
    return field;
  }

  /// Skips the padding up to a multiple of `alignment`. It may be missing at the end.
  void align(std::uint64_t alignment) { offset_ += (alignment - offset_ % alignment) % alignment; }

  [[nodiscard]] std::uint64_t offset() const { return offset_; }
  [[nodiscard]] bool done() const { return offset_ >= bytes_.size(); }

 private:
  Bytes bytes_;
  std::string_view what_;
  std::uint64_t offset_;
};

}  // namespace tutti::audit
