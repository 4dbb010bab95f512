// clang's offload bundle: the code of one source file, for each of its targets.
//
//   magic, u64 count, and for each entry: u64 offset, u64 size, u64 length of the id, id
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "audit/bytes.hpp"
#include "audit/limits.hpp"

namespace tutti::audit {

inline constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__";

struct Bundle {
  struct Entry {
    std::string_view id;  ///< such as hipv4-amdgcn-amd-amdhsa--gfx942
    Bytes contents;
  };
  std::vector<Entry> entries;
  std::uint64_t extent = 0;  ///< how many bytes it takes up
};

inline bool is_bundle(Bytes bytes) { return text_of(bytes).starts_with(kBundleMagic); }

/// Reads the bundle with which `bytes` begin.
Bundle read_bundle(Bytes bytes, const Limits& limits);

}  // namespace tutti::audit
