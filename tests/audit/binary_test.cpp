// Finding the kernels in each kind of file, and saying why there are none.

#include "audit/builders.hpp"

namespace tutti::test {
namespace {

using audit::read_kernels;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Kernel kBusy{"gfx90a:xnack-", "busy", 300, 44, 102, 7, 9, 70000, true, true};
const Kernel kIdle{"gfx1201", "idle", 3, 0, 8};

/// A file of each kind, which holds kBusy and ends with the last byte that it needs.
std::vector<std::string> files_of_each_kind() {
  const std::string plain = bundle({kBusy});
  std::vector<std::string> files{code_object({kBusy}), plain, library({plain}), library({compressed(plain)}),
                                 archive({library({plain})})};
  if (files.back().ends_with('\n')) files.back().pop_back();  // the archive's padding
  for (const Method method : {Method::kZlib, Method::kZstd}) {
    for (const std::uint16_t version : {1, 2, 3}) files.push_back(compressed(plain, method, version));
  }
  return files;
}

TEST(AuditBinary, ReadsEveryFigureFromEachKindOfFile) {
  for (const std::string& file : files_of_each_kind()) EXPECT_THAT(read_kernels(file), ElementsAre(kBusy));
}

TEST(AuditBinary, ReadsEveryKernelAndNoteOfACodeObject) {
  const Kernel plain{kBusy.target, "plain"};
  EXPECT_THAT(read_kernels(code_object_with_notes({metadata({kBusy, plain}), metadata({plain})})),
              ElementsAre(kBusy, plain, plain));
}

TEST(AuditBinary, ReadsEveryBundleWithOrWithoutPadding) {
  std::vector<Kernel> kernels{kBusy, kIdle};
  std::vector<std::string> bundles{bundle(kernels)};
  for (const Method method : {Method::kZlib, Method::kZstd}) {
    for (const std::uint16_t version : {1, 2, 3}) {
      kernels.push_back({"gfx942", fmt::format("kernel{}", kernels.size())});
      bundles.push_back(compressed(bundle({kernels.back()}), method, version));
    }
  }
  EXPECT_EQ(read_kernels(library(bundles)), kernels);

  std::string end_to_end;
  for (const std::string& each : bundles) end_to_end += each;
  EXPECT_EQ(read_kernels(library({end_to_end})), kernels);
}

TEST(AuditBinary, ReadsEveryMemberOfAnArchive) {
  const std::string file = archive({"odd", library({bundle({kBusy})}), elf_file({}), code_object({kIdle})});
  EXPECT_THAT(read_kernels(file), ElementsAre(kBusy, kIdle));
}

TEST(AuditBinary, TakesNoNameForTheStartOfABundle) {
  const Kernel decoy{"gfx942", "CCOB__CLANG_OFFLOAD_BUNDLE__"};
  EXPECT_THAT(read_kernels(library({bundle({decoy})})), ElementsAre(decoy));
}

TEST(AuditBinary, FindsTheCountOfSectionsInSectionZero) {
  std::string file = library({bundle({kIdle})});
  const std::size_t table = file.size() - 4 * sizeof(Elf64_Shdr);
  file = patched<Elf64_Half>(file, offsetof(Elf64_Ehdr, e_shnum), 0);
  file = patched<Elf64_Half>(file, offsetof(Elf64_Ehdr, e_shstrndx), SHN_XINDEX);
  file = patched(file, table, Elf64_Shdr{.sh_size = 4, .sh_link = 3});
  EXPECT_THAT(read_kernels(file), ElementsAre(kIdle));
}

TEST(AuditBinary, SaysWhyThereIsNothingToAudit) {
  const std::string no_kernels =
      "\x81\xad"
      "amdhsa.target\xb9"
      "amdgcn-amd-amdhsa--gfx942";
  const Parts cases{
      {"empty", ""},
      {"no HIP code", "#!/bin/sh\n"},
      {"no HIP code", elf_file({{".text", "host code"}})},
      {"no HIP code", archive({elf_file({})})},
      {"no HIP code", bundle_of({{"hip-nvptx64-nvidia-cuda--sm_90", "code"}})},
      {"no kernels", code_object_with_notes({no_kernels})},
      {"older than version 4", code_object_with_notes({})},
      {"older than version 4", code_object_with_notes({"\x80"})},
      {"-fgpu-rdc", bundle_of({{"hip-amdgcn-amd-amdhsa--gfx942", "BC\xc0\xde"}})},
      {"-fgpu-rdc", elf_file({{"__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx942", "BC\xc0\xde"}})},
      {"thin archive", "!<thin>\n"},
      {"stripped", patched<Elf64_Off>(library({bundle({kIdle})}), offsetof(Elf64_Ehdr, e_shoff), 0)},
      {"version 4; 1 to 3", compressed(bundle({kIdle}), Method::kZstd, 4)},
      {"neither zlib nor zstd", patched<std::uint16_t>(compressed(bundle({kIdle})), 6, 2)},
  };
  for (const auto& [reason, file] : cases) EXPECT_THAT(refusal(file), HasSubstr(reason));
}

TEST(AuditBinary, RefusesAFileOfWhichAnyPartIsDamaged) {
  const std::string good = bundle({kIdle});
  const std::string note = metadata({kIdle});
  std::string without_scratch = note;
  without_scratch.at(note.find("private")) = 'P';
  for (const std::string& file :
       {library({good, "rubbish"}), library({good, compressed("rubbish")}),
        archive({good}) + std::string(60, 'x'), bundle_of({{"hipv4-amdgcn-amd-amdhsa--gfx942", "rubbish"}}),
        code_object_with_notes({note, note + note}),
        code_object_with_notes({note.substr(0, note.size() - 1)}), code_object_with_notes({without_scratch}),
        code_object({{"../gfx942", "kernel"}}), code_object({{"gfx942", "two\nlines"}})}) {
    EXPECT_THAT(refusal(file), HasSubstr("damaged"));
  }
}

TEST(AuditBinary, SaysThatAFileIsTruncatedWhereverItIsCut) {
  constexpr std::size_t kLongestMagic = 24;
  for (const std::string& file : files_of_each_kind()) {
    for (std::size_t size = 0; size < file.size(); ++size) {
      ASSERT_THAT(
          refusal(file.substr(0, size)),
          ::testing::ContainsRegex(size < kLongestMagic ? "truncated|empty|no HIP code" : "truncated"))
          << size << " of " << file.size();
    }
  }
}

TEST(AuditBinary, ReadsOrRefusesWhicheverByteIsChanged) {
  for (const std::string& file : files_of_each_kind()) {
    for (std::size_t at = 0; at < file.size(); ++at) {
      for (const int flipped : {0x01, 0xff}) {
        ASSERT_NO_THROW(refusal(patched(file, at, static_cast<char>(file[at] ^ flipped)))) << at;
      }
    }
  }
}

}  // namespace
}  // namespace tutti::test
