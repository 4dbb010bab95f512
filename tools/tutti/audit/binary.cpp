#include "audit/binary.hpp"

#include <elf.h>

#include <algorithm>

#include "audit/archive.hpp"
#include "audit/bundle.hpp"
#include "audit/compression.hpp"
#include "audit/elf.hpp"
#include "audit/metadata.hpp"

namespace tutti::audit {
namespace {

constexpr std::uint32_t kMetadataNote = 32;  // NT_AMDGPU_METADATA

[[noreturn]] void refuse_bitcode() {
  refuse("it holds device code that is not compiled yet, as -fgpu-rdc leaves it; audit the linked file");
}

class KernelScanner {
 public:
  KernelScanner(const Limits& limits, const Observer& observer, std::uint64_t file_bytes)
      : limits_(limits),
        observer_(observer),
        decompression_budget_(file_bytes * limits.expansion + limits.spare_bytes) {}

  /// False if `file` is of no known kind.
  bool scan_file(Bytes file) {
    if (is_bundle(file) || is_compressed(file)) {
      scan_bundles(file);
      return true;
    }
    if (!is_elf(file)) return false;
    const Elf elf = read_elf(file, limits_);
    if (elf.machine == EM_AMDGPU) {
      scan_code_object(file, elf);
    } else {
      scan_host_file(elf);
    }
    return true;
  }

  std::vector<Kernel> finish() && {
    if (!has_code_) refuse("it holds no HIP code for an AMD GPU");
    if (kernels_.empty()) refuse("its HIP code has no kernels");
    return std::move(kernels_);
  }

 private:
  void scan_host_file(const Elf& elf) {
    for (const Section& section : elf.sections) {
      if (section.name == ".hip_fatbin") scan_bundles(section.contents);
      if (section.name.starts_with(kBundleMagic) || section.name == ".llvm.offloading") refuse_bitcode();
    }
  }

  /// The linker lays the bundles of all source files end to end, with zeros between them.
  void scan_bundles(Bytes bytes) {
    for (std::size_t at = 0; (at = text_of(bytes).find_first_not_of('\0', at)) != std::string_view::npos;) {
      const Bytes rest = bytes.subspan(at);
      at += is_compressed(rest) ? scan_compressed(rest) : scan_bundle(rest);
    }
  }

  /// scan_compressed() and scan_bundle() return the bundle's size in `bytes`.
  std::uint64_t scan_compressed(Bytes bytes) {
    const Decompressed bundle = decompress(bytes, std::min(limits_.bundle_bytes, decompression_budget_));
    decompression_budget_ -= bundle.contents.size();
    scan_bundle(bundle.contents);
    return bundle.extent;
  }

  std::uint64_t scan_bundle(Bytes bytes) {
    const Bundle bundle = read_bundle(bytes, limits_);
    for (const auto& [id, contents] : bundle.entries) {
      if (id.find("-amdgcn-") == std::string_view::npos || contents.empty()) continue;  // the host, SPIR-V
      if (text_of(contents).starts_with("BC\xc0\xde")) refuse_bitcode();
      if (!is_elf(contents)) refuse("damaged: a bundle's entry for an AMD GPU is not a code object");
      scan_code_object(contents, read_elf(contents, limits_));
    }
    return bundle.extent;
  }

  /// A code object that was linked from several objects has a metadata note from each.
  void scan_code_object(Bytes bytes, const Elf& elf) {
    std::string target;
    for (const Section& section : elf.sections) {
      if (section.type != SHT_NOTE) continue;
      for (Reader notes(section.contents, "a note"); !notes.done();) {
        const Note note = take_note(notes);
        if (note.owner == "AMDGPU" && note.type == kMetadataNote) {
          target = read_metadata(note.contents, limits_, kernels_);
        }
      }
    }
    if (target.empty()) refuse("a code object has no metadata; those older than version 4 are not read");
    has_code_ = true;
    if (observer_) observer_(target, bytes);
  }

  const Limits& limits_;
  const Observer& observer_;
  std::uint64_t decompression_budget_;  ///< how many more bytes may be decompressed
  std::vector<Kernel> kernels_;
  bool has_code_ = false;
};

}  // namespace

std::vector<Kernel> read_kernels(Bytes file, const Limits& limits, const Observer& observer) {
  if (file.empty()) refuse("it is empty");
  KernelScanner scanner(limits, observer, file.size());
  if (is_archive(file)) {
    for (const Bytes member : read_archive(file)) scanner.scan_file(member);
  } else if (!scanner.scan_file(file)) {
    refuse("it holds no HIP code: it is not a 64-bit ELF file, a static archive or an offload bundle");
  }
  return std::move(scanner).finish();
}

}  // namespace tutti::audit
