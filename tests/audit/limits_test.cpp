// Files that ask for more time or memory than their size warrants.

#include "audit/builders.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

const Kernel kSmall{"gfx942", "small"};

// Offsets of fields.
constexpr std::size_t kEntryCount = 24;
constexpr std::size_t kFirstEntry = 32;
constexpr std::size_t kDecompressedSize = 16;

TEST(AuditLimits, EachAdmitsItsValueAndNoMore) {
  const std::string plain = bundle({kSmall, kSmall});
  const std::string file = library({compressed(plain)});
  using audit::Limits;
  for (const auto& [limit, needed] : std::vector<std::pair<std::uint64_t Limits::*, std::uint64_t>>{
           {&Limits::bundle_bytes, plain.size()},
           {&Limits::entries, 3},
           {&Limits::sections, 4},
           {&Limits::kernels, 2},
           {&Limits::name_bytes, kSmall.name.size()},
           {&Limits::depth, 5}}) {
    Limits limits;
    limits.*limit = needed;
    EXPECT_EQ(refusal(file, limits), "");
    limits.*limit = needed - 1;
    EXPECT_THAT(refusal(file, limits), HasSubstr(fmt::format("limit of {}", needed - 1)));
  }
}

TEST(AuditLimits, BundlesShareOneAllowanceOfDecompressedBytes) {
  const std::string bomb = compressed(bundle({kSmall}) + std::string(1 << 20, '\0'));
  const audit::Limits limits{.spare_bytes = 2 << 20};
  EXPECT_EQ(refusal(bomb + bomb, limits), "");
  EXPECT_THAT(refusal(bomb + bomb + bomb + bomb + bomb, limits), HasSubstr("on decompression"));
}

TEST(AuditLimits, AStreamMustHaveTheSizeThatItsHeaderStates) {
  const std::string plain = bundle({kSmall});
  for (const Method method : {Method::kZlib, Method::kZstd}) {
    const auto stating = [&](std::uint64_t size) {
      return refusal(patched(compressed(plain, method), kDecompressedSize, size));
    };
    EXPECT_EQ(stating(plain.size()), "");
    EXPECT_THAT(stating(0), HasSubstr("damaged"));
    EXPECT_THAT(stating(plain.size() - 1), HasSubstr("does not decompress"));
    EXPECT_THAT(stating(plain.size() + 1), HasSubstr("does not decompress"));
    EXPECT_THAT(stating(1ULL << 30), HasSubstr("limit"));
  }
}

TEST(AuditLimits, ContainersDoNotNest) {
  const std::string plain = bundle({kSmall});
  EXPECT_THAT(refusal(compressed(compressed(plain))), HasSubstr("no offload bundle"));
  EXPECT_THAT(refusal(bundle_of({{"hipv4-amdgcn-amd-amdhsa--gfx942", plain}})),
              HasSubstr("not a code object"));
  EXPECT_THAT(refusal(archive({archive({plain})})), HasSubstr("no HIP code"));
}

TEST(AuditLimits, MetadataCannotExhaustTheStackOrReserveMemory) {
  EXPECT_THAT(refusal(code_object_with_notes({std::string(1 << 20, '\x91')})), HasSubstr("nests"));
  for (const char* four_billion : {"\xdd\xff\xff\xff\xff", "\xdf\xff\xff\xff\xff", "\xdb\xff\xff\xff\xff"}) {
    EXPECT_THAT(refusal(code_object_with_notes({four_billion})), HasSubstr("truncated"));
  }
}

TEST(AuditLimits, CountsAndOffsetsDoNotWrap) {
  const std::string file = bundle_of({{"hipv4-amdgcn-amd-amdhsa--gfx942", code_object({kSmall})}});
  EXPECT_THAT(refusal(patched(file, kEntryCount, UINT64_MAX)), HasSubstr("limit"));
  for (const std::size_t field : {kFirstEntry, kFirstEntry + 8, kFirstEntry + 16}) {
    EXPECT_THAT(refusal(patched(file, field, UINT64_MAX)), HasSubstr("truncated"));
  }
}

TEST(AuditLimits, PartsCannotBeReadManyTimesOver) {
  const std::string large(4096, 'x');
  const std::array<std::uint64_t, 2> same_as_second{512, large.size()};
  EXPECT_THAT(refusal(patched(bundle_of({{"first", ""}, {"second", large}}), kFirstEntry, same_as_second)),
              HasSubstr("entries overlap"));

  const std::string file = elf_file({{"first", "x"}, {"second", large}});
  const std::size_t first_header = file.size() - 3 * sizeof(Elf64_Shdr);
  EXPECT_THAT(refusal(patched(file, first_header + offsetof(Elf64_Shdr, sh_size), large.size())),
              HasSubstr("sections overlap"));
}

}  // namespace
}  // namespace tutti::test
