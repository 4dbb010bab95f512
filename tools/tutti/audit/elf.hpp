// A minimal ELF reader, enough to find offload bundles and notes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "audit/bytes.hpp"
#include "audit/limits.hpp"

namespace tutti::audit {

struct Section {
  std::string_view name;  ///< truncated to 64 characters
  std::uint32_t type;
  Bytes contents;
};

struct Elf {
  std::uint16_t machine;
  std::vector<Section> sections;  ///< only sections with contents
};

struct Note {
  std::string_view owner;
  std::uint32_t type;
  Bytes contents;
};

/// Whether `file` starts as a 64-bit little-endian ELF file, the only kind that holds HIP code.
bool is_elf(Bytes file);

Elf read_elf(Bytes file, const Limits& limits);

/// The next note of a section.
Note take_note(Reader& notes);

}  // namespace tutti::audit
