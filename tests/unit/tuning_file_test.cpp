// Parsing and writing of tuning files.
#include "settings/tuning_file.hpp"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "algorithms/variants.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

namespace tutti::test {
namespace {

/// A file of version 1. Every later release must read it.
constexpr std::string_view kTuningOne = R"json({
  "format": "tutti-tuning",
  "version": 1,
  "device": "AMD Instinct MI210 (gfx90a)",
  "sections": [
    {
      "ranks": 4,
      "medium": "gpu-links",
      "channels": 32,
      "rules": [
        {
          "collective": "AllGather",
          "min_bytes": 725,
          "max_bytes": 1448,
          "variant": "one-shot-bulk",
          "blocks": 8,
          "lanes": 128,
          "default_us": 9.5,
          "tuned_us": 7.25,
          "noise": 0.012
        }
      ]
    }
  ]
}
)json";

std::string tuning_with(std::string_view old, std::string_view replacement) {
  return std::string(kTuningOne).replace(kTuningOne.find(old), old.size(), replacement);
}

std::string parse_error_of(const std::string& text) {
  try {
    parse_tuning(text);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(TuningFile, VersionOneOpensWhole) {
  const Tuning tuning = parse_tuning(kTuningOne);
  EXPECT_EQ(format_tuning(tuning), kTuningOne);
  const TuningRule rule = tuning.rules_for({4, Interconnect::kGpuLinks, 32}).at(0);
  EXPECT_EQ(std::tuple(rule.kind, rule.min_bytes, rule.variant, rule.grid.threads),
            std::tuple(Kind::kAllGather, 725U, Variant::kOneShotBulk, 128U));
  EXPECT_TRUE(tuning.rules_for({4, Interconnect::kHostStaged, 32}).empty());
}

TEST(TuningFile, OneThatTheFirstReleaseWroteOpensWhole) {
  const std::string path = TUTTI_SOURCE_DIR "/tests/release_0.1.0/tuning.json";
  const Tuning tuning = read_tuning(path);
  EXPECT_EQ(format_tuning(tuning), read_start_of(path, kMiB));
  EXPECT_EQ(tuning.rules_for({2, Interconnect::kCpuMemory, 1}).size(), 3);
}

TEST(TuningFile, SectionsApplyOnlyToTheHostsAndNetworkThatTheyWereMeasuredOn) {
  const auto key_with = [](std::optional<TuningKey::Fabric> fabric) {
    return TuningKey{4, Interconnect::kGpuLinks, 32, fabric};
  };
  const TuningKey measured = key_with({{2, 2, Network::kTcp}});
  Tuning tuning = parse_tuning(kTuningOne);
  EXPECT_TRUE(tuning.rules_for(measured).empty());

  tuning.sections[0].key = measured;
  const std::string text = format_tuning(tuning);
  EXPECT_THAT(text, ::testing::HasSubstr("\"version\": 2"));
  tuning = parse_tuning(text);
  EXPECT_EQ(tuning.rules_for(measured).size(), 1);
  for (const TuningKey& other : {key_with({}), key_with({{3, 1, Network::kTcp}}),
                                 key_with({{2, 1, Network::kTcp}}), key_with({{2, 2, Network::kRdma}})}) {
    EXPECT_TRUE(tuning.rules_for(other).empty()) << other.text();
    Tuning moved = tuning;
    moved.sections[0].key = other;
    EXPECT_NE(moved.hash(), tuning.hash()) << other.text();
  }
}

TEST(TuningFile, OnlyWhatHasAnEffectCounts) {
  const std::uint64_t hash = parse_tuning(kTuningOne).hash();
  for (const std::string& same :
       {"\xef\xbb\xbf" + std::string(kTuningOne), tuning_with("\n", "\r\n"), tuning_with("9.5", "10"),
        tuning_with("AllGather", "allgather"), tuning_with("noise", "a later field")}) {
    EXPECT_EQ(parse_tuning(same).hash(), hash);
  }
  EXPECT_NE(parse_tuning(tuning_with("1448", "1449")).hash(), hash);
  EXPECT_NE(parse_tuning(tuning_with("MI210", "MI250")).hash(), hash);
}

TEST(TuningFile, DamageIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {tuning_with("tutti-tuning", "tutti-perf"), "format is \"tutti-perf\", not tutti-tuning"},
      {tuning_with("\"version\": 1", "\"version\": 3"), "its version is 3"},
      {tuning_with("\"ranks\": 4", R"("ranks": 4, "hosts": 2)"), "it has no sections[0].rails"},
      {tuning_with("\"ranks\": 4", R"("ranks": 4, "hosts": 5)"),
       "hosts is 5, not a whole number from 1 to 4"},
      {tuning_with("128", "96"), "sections[0].rules[0].lanes is 96, not a power of two"},
      {tuning_with("\"blocks\": 8", "\"blocks\": 0"), "blocks is 0, not a whole number from 1 to 64"},
      {tuning_with("1448", "3"), "max_bytes is 3"},
      {tuning_with("725", "-1"), "min_bytes is -1"},
      {tuning_with("one-shot-bulk", "bush"), "variant is \"bush\""},
      {tuning_with("ranks", "rank"), "it has no sections[0].ranks"},
      {"[]", "it has no format"},
      {std::string(100'000, '['), "it is not JSON"},
      {tuning_with("725", std::string(100'000, '[') + std::string(100'000, ']')),
       "min_bytes is a list, not a whole"},
      {tuning_with(
           "\"sections\": [",
           "\"sections\": [" + fmt::format("{},", fmt::join(std::vector<std::string>(340'000, "{}"), ","))),
       "it has no sections[0].ranks"},
      {std::string(2'000'000, ' '), "longer than 1 MiB"}};
  for (const auto& [text, phrase] : cases) EXPECT_THAT(parse_error_of(text), ::testing::HasSubstr(phrase));
  for (std::size_t size = 0; size < kTuningOne.size() - 1; ++size) {
    ASSERT_THAT(parse_error_of(std::string(kTuningOne.substr(0, size))), ::testing::HasSubstr("not JSON"));
  }
}

}  // namespace
}  // namespace tutti::test
