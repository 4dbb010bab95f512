// The compressed bundles of --offload-compress.
//
//   magic, u16 version, u16 method, total size, decompressed size, u64 hash, one zlib or zstd stream
//
// Version 1 has no total size. The sizes are u32 up to version 2, and u64 in version 3.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "audit/bytes.hpp"

namespace tutti::audit {

inline constexpr std::string_view kCompressedMagic = "CCOB";

enum class Method : std::uint16_t { kZlib, kZstd };  // NOLINT(performance-enum-size): the field's width

struct Decompressed {
  std::unique_ptr<char[]> storage;
  Bytes contents;
  std::uint64_t extent;  ///< how many bytes it took up while compressed
};

inline bool is_compressed(Bytes bytes) { return text_of(bytes).starts_with(kCompressedMagic); }

/// Decompresses the bundle with which `bytes` begin, unless it would exceed `most_bytes`.
Decompressed decompress(Bytes bytes, std::uint64_t max_bytes);

}  // namespace tutti::audit
