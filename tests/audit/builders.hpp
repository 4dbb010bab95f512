// Builds code objects, bundles, ELF files and archives in the toolchain's formats, without the toolchain.
#pragma once

#include <elf.h>
#include <gmock/gmock.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "audit/binary.hpp"
#include "audit/compression.hpp"

namespace tutti::test {

using audit::Kernel;
using audit::Method;
using Parts = std::vector<std::pair<std::string, std::string>>;  ///< names and contents

/// The MessagePack that describes kernels of one target.
std::string metadata(const std::vector<Kernel>& kernels);
std::string code_object_with_notes(const std::vector<std::string>& notes);
std::string code_object(const std::vector<Kernel>& kernels);

std::string bundle_of(const Parts& entries);
/// An offload bundle with one entry for the host and one for each kernel.
std::string bundle(const std::vector<Kernel>& kernels);
std::string compressed(const std::string& contents, Method method = Method::kZstd, std::uint16_t version = 3);

std::string elf_file(const Parts& sections, std::uint16_t machine = EM_X86_64);
std::string library(const std::vector<std::string>& bundles);
std::string archive(const std::vector<std::string>& members);

/// `file`, with the field at `offset` overwritten.
template <class Field>
std::string patched(std::string file, std::size_t offset, Field field) {
  std::memcpy(&file.at(offset), &field, sizeof(field));
  return file;
}

/// Why the file is refused, or nothing if it is read.
std::string refusal(const std::string& file, const audit::Limits& limits = {});

}  // namespace tutti::test
