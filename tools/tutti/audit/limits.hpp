// Limits on the audit's input. Parts of a file may not overlap and containers nest in one fixed order, so
// within these limits time and memory grow only with the size of the file.
#pragma once

#include <cstdint>

namespace tutti::audit {

struct Limits {
  std::uint64_t bundle_bytes = 8ULL << 30;  ///< of one bundle, once decompressed

  /// All bundles together decompress to at most `expansion` times the file's size, plus `spare_bytes`.
  std::uint64_t expansion = 1024;
  std::uint64_t spare_bytes = 256ULL << 20;

  std::uint64_t entries = 4096;         ///< in one bundle
  std::uint64_t sections = 1U << 22;    ///< in one ELF file
  std::uint64_t kernels = 1U << 20;     ///< in the file, over all targets
  std::uint64_t name_bytes = 1U << 16;  ///< of a kernel
  std::uint64_t depth = 16;             ///< of maps and arrays in metadata
};

}  // namespace tutti::audit
