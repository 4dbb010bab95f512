// As much of ELF as it takes to find bundles and notes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "audit/bytes.hpp"
#include "audit/limits.hpp"

namespace tutti::audit {

struct Section {
  std::string_view name;  ///< a long one is cut short
  std::uint32_t type;
  Bytes contents;
};

struct Elf {
  std::uint16_t machine;
  std::vector<Section> sections;  ///< those that have contents
};

struct Note {
  std::string_view owner;
  std::uint32_t type;
  Bytes contents;
};

/// Whether it begins as a 64-bit little-endian ELF file, the only kind that holds HIP code.
bool is_elf(Bytes file);

Elf read_elf(Bytes file, const Limits& limits);

/// The next note of a section.
Note take_note(Reader& notes);

}  // namespace tutti::audit
