#include "audit/builders.hpp"

#include <zlib.h>
#include <zstd.h>

#include <nlohmann/json.hpp>

#include "support/math.hpp"

namespace tutti::test {
namespace {

template <class Field>
std::string raw(const Field& field) {
  return {reinterpret_cast<const char*>(&field), sizeof(field)};
}

std::string padded(std::string bytes, std::size_t alignment) {
  bytes.resize(round_up(bytes.size(), alignment));
  return bytes;
}

std::string encode(const std::string& contents, Method method) {
  std::string stream(std::max(compressBound(contents.size()), ZSTD_compressBound(contents.size())), '\0');
  uLongf size = stream.size();
  if (method == Method::kZlib) {
    compress(reinterpret_cast<Bytef*>(stream.data()), &size, reinterpret_cast<const Bytef*>(contents.data()),
             contents.size());
  } else {
    size = ZSTD_compress(stream.data(), size, contents.data(), contents.size(), 1);
  }
  return stream.substr(0, size);
}

}  // namespace

std::string metadata(const std::vector<Kernel>& kernels) {
  nlohmann::json note{{"amdhsa.target", "amdgcn-amd-amdhsa--" + kernels.at(0).target}};
  for (const Kernel& kernel : kernels) {
    const nlohmann::json argument{{".name", "argument"},
                                  {".value_kind", kernel.hostcall ? "hidden_hostcall_buffer" : "by_value"}};
    note["amdhsa.kernels"].push_back({{".args", {argument, {{".value_kind", "hidden_none"}}}},
                                      {".name", kernel.name},
                                      {".vgpr_count", kernel.vgprs},
                                      {".agpr_count", kernel.agprs},
                                      {".sgpr_count", kernel.sgprs},
                                      {".vgpr_spill_count", kernel.vgpr_spills},
                                      {".sgpr_spill_count", kernel.sgpr_spills},
                                      {".private_segment_fixed_size", kernel.scratch},
                                      {".uses_dynamic_stack", kernel.dynamic_stack}});
  }
  std::string bytes;
  nlohmann::json::to_msgpack(note, bytes);
  return bytes;
}

std::string code_object_with_notes(const std::vector<std::string>& notes) {
  std::string section;
  for (const std::string& note : notes) {
    section +=
        raw(Elf64_Nhdr{7, static_cast<Elf64_Word>(note.size()), 32}) + padded("AMDGPU", 4) + padded(note, 4);
  }
  return elf_file({{".note", section}}, EM_AMDGPU);
}

std::string code_object(const std::vector<Kernel>& kernels) {
  return code_object_with_notes({metadata(kernels)});
}

std::string bundle_of(const Parts& entries) {
  constexpr std::size_t kHeaderBytes = 512;
  std::string header = "__CLANG_OFFLOAD_BUNDLE__" + raw(entries.size());
  std::string body;
  for (const auto& [id, contents] : entries) {
    header += raw(kHeaderBytes + body.size()) + raw(contents.size()) + raw(id.size()) + id;
    body += contents;
  }
  return padded(header, kHeaderBytes) + body;
}

std::string bundle(const std::vector<Kernel>& kernels) {
  Parts entries{{"host-x86_64-unknown-linux-gnu-", ""}};
  for (const Kernel& kernel : kernels) {
    entries.emplace_back("hipv4-amdgcn-amd-amdhsa--" + kernel.target, code_object({kernel}));
  }
  return bundle_of(entries);
}

std::string compressed(const std::string& contents, Method method, std::uint16_t version) {
  const auto size_field = [&](std::uint64_t size) { return raw(size).substr(0, version < 3 ? 4 : 8); };
  const std::string head = "CCOB" + raw(version) + raw(method);
  const std::string tail = size_field(contents.size()) + "the hash" + encode(contents, method);
  return head + (version == 1 ? "" : size_field(head.size() + size_field(0).size() + tail.size())) + tail;
}

std::string elf_file(const Parts& sections, std::uint16_t machine) {
  std::string body;
  std::string table = raw(Elf64_Shdr{});
  const auto add = [&](std::size_t name, Elf64_Word type, const std::string& contents) {
    table += raw(Elf64_Shdr{.sh_name = static_cast<Elf64_Word>(name),
                            .sh_type = type,
                            .sh_offset = sizeof(Elf64_Ehdr) + body.size(),
                            .sh_size = contents.size()});
    body += contents;
  };
  std::string names(1, '\0');
  for (const auto& [name, contents] : sections) {
    add(names.size(), name == ".note" ? SHT_NOTE : SHT_PROGBITS, contents);
    names += name + '\0';
  }
  add(0, SHT_STRTAB, names);
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB},
                          .e_machine = machine,
                          .e_shoff = sizeof(Elf64_Ehdr) + body.size(),
                          .e_shentsize = sizeof(Elf64_Shdr),
                          .e_shnum = static_cast<Elf64_Half>(sections.size() + 2),
                          .e_shstrndx = static_cast<Elf64_Half>(sections.size() + 1)};
  return raw(header) + body + table;
}

std::string library(const std::vector<std::string>& bundles) {
  std::string section;
  for (const std::string& each : bundles) section += padded(each, 256);
  return elf_file({{".text", "host code"}, {".hip_fatbin", section}});
}

std::string archive(const std::vector<std::string>& members) {
  std::string file = "!<arch>\n";
  for (const std::string& member : members) {
    file += fmt::format("{:<48}{:<10}`\n{}", "member.o/", member.size(), member);
    if (file.size() % 2 != 0) file += '\n';
  }
  return file;
}

std::string refusal(const std::string& file, const audit::Limits& limits) {
  const std::vector<char> exact(file.begin(), file.end());  // so that a sanitizer sees any overread
  try {
    audit::read_kernels(exact, limits);
    return "";
  } catch (const audit::AuditError& error) {
    return error.what();
  }
}

}  // namespace tutti::test
