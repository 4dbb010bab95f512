#include "audit/elf.hpp"

#include <elf.h>

namespace tutti::audit {
namespace {

std::string_view up_to_nul(std::string_view text) { return text.substr(0, text.find('\0')); }

std::string_view section_name(Bytes names, std::uint32_t offset) {
  constexpr std::size_t kMaxLength = 64;
  if (offset >= names.size()) refuse("damaged: a section's name lies outside the table of names");
  return up_to_nul(text_of(names).substr(offset, kMaxLength));
}

}  // namespace

bool is_elf(Bytes file) {
  constexpr char kIdentity[] = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB};
  return text_of(file).starts_with(text_of(kIdentity));
}

Elf read_elf(Bytes file, const Limits& limits) {
  const auto header = Reader(file, "the ELF header").take<Elf64_Ehdr>();
  if (header.e_shoff == 0) refuse("its section headers have been stripped, so its code cannot be found");

  // A section count or name index that overflows the header's 16 bits is stored in section 0.
  const auto first = Reader(file, "the table of sections", header.e_shoff).take<Elf64_Shdr>();
  const std::uint64_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  const std::uint64_t names_index = header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link;
  if (count > limits.sections) refuse("{} sections exceed the limit of {}", count, limits.sections);

  const Bytes table = slice(file, header.e_shoff, count * sizeof(Elf64_Shdr), "the table of sections");
  const auto describe = [&](std::uint64_t index) {
    return Reader(table, "a section's header", index * sizeof(Elf64_Shdr)).take<Elf64_Shdr>();
  };
  const auto contents = [&](const Elf64_Shdr& section) {
    return slice(file, section.sh_offset, section.sh_size, "a section");
  };
  const Bytes names = contents(describe(names_index));

  Elf elf{.machine = header.e_machine};
  std::uint64_t covered = 0;
  for (std::uint64_t index = 0; index < count; ++index) {
    const Elf64_Shdr section = describe(index);
    if (section.sh_type == SHT_NULL || section.sh_type == SHT_NOBITS || section.sh_size == 0) continue;
    elf.sections.push_back({section_name(names, section.sh_name), section.sh_type, contents(section)});
    covered += section.sh_size;
    if (covered > file.size()) refuse("damaged: sections overlap");
  }
  return elf;
}

Note take_note(Reader& notes) {
  const auto header = notes.take<Elf64_Nhdr>();
  const Bytes owner = notes.take(header.n_namesz);
  notes.align(4);
  const Bytes contents = notes.take(header.n_descsz);
  notes.align(4);
  return {up_to_nul(text_of(owner)), header.n_type, contents};
}

}  // namespace tutti::audit
