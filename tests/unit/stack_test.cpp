// The architecture table, the stack cliff, and the policies for the stack limit.

#include "plan/stack.hpp"

#include <gmock/gmock.h>

#include "../../tools/tutti/cliff_search.hpp"
#include "settings/settings.hpp"
#include "support/environment.hpp"
#include "support/temporary_file.hpp"
#include "topology/architecture.hpp"
#include "topology/stack_cliff.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;
using Mode = StackPolicy::Mode;

TEST(Cliff, MatchesWhatUsersHaveMeasured) {
  EXPECT_EQ(architecture_of("gfx90a:sramecc+:xnack-").cliff({104, 8}), 688U);
  EXPECT_EQ(architecture_of("gfx90a").cliff({110, 8}), 640U);
  EXPECT_EQ(architecture_of("gfx908").cliff({120, 8}), 592U);
  EXPECT_EQ(architecture_of("gfx1100").cliff({96, 6}), 1488U);
}

TEST(Architectures, TheUnknownGetTheLowestBudgetAndTheSmallestBlocks) {
  const Architecture& unknown = architecture_of("gfx1300");
  ASSERT_EQ(&unknown, &kArchitectures.back());
  for (const Architecture& row : kArchitectures) {
    EXPECT_LE(unknown.scratch_budget(), row.scratch_budget().value_or(UINT32_MAX)) << row.prefix;
    EXPECT_LE(unknown.threads, row.threads);
    EXPECT_EQ(row.threads % row.wave, 0U);
  }
}

TEST(Cliff, ComesFromTheDriversFactsAndTheRuntimesSettings) {
  const TemporaryFile nodes("nodes");
  for (const auto& [node, bus, simds] : {std::tuple{"0", 0, 0}, {"1", 0xc1, 416}, {"2", 0xc6, 440}}) {
    std::filesystem::create_directory(nodes.folder + "/" + node);
    std::ofstream(nodes.folder + "/" + node + "/properties")
        << "simd_count " << simds << "\narray_count 8\nsimd_arrays_per_engine 1\nsimd_per_cu 4\n"
        << "max_slots_scratch_cu 32\nlocation_id " << (bus << 8) << "\ndomain 0\n";
  }
  const auto cliff = [&](const char* target, const char* bus_id, std::uint32_t compute_units = 1) {
    return predict_cliff({target, bus_id, compute_units}, nodes.folder);
  };
  EXPECT_EQ(cliff("gfx90a", "0000:C1:00.0"), 688U);
  EXPECT_EQ(cliff("gfx90a", "0000:c6:00.0"), 640U);
  EXPECT_EQ(cliff("gfx90a", "0000:00:00.0", 104), 688U) << "the CPU's node is no use";
  EXPECT_EQ(cliff("gfx1100", "0000:03:00.0", 48), 1488U);
  EXPECT_EQ(cliff("gfx942", "0000:c1:00.0"), std::nullopt);
  const ScopedSetting twice("HSA_SCRATCH_SINGLE_LIMIT", "293601280");
  EXPECT_EQ(cliff("gfx90a", "0000:c1:00.0"), 1376U);
  const ScopedSetting pinned("HSA_NO_SCRATCH_RECLAIM", "1");
  EXPECT_EQ(cliff("gfx90a", "0000:c1:00.0"), std::nullopt);
}

TEST(Cliff, IsFoundToTheByteFromLaunchTimes) {
  constexpr std::array<std::uint32_t, 4> kLimits{128, 512, 1024, 4096};
  for (const std::uint32_t planted : {128, 688, 1023, 1024, 4095}) {
    EXPECT_EQ(
        command::find_cliff(kLimits, [&](std::uint32_t limit) { return limit > planted ? 218.0 : 12.0; }),
        planted);
  }
  EXPECT_EQ(command::find_cliff(kLimits, [](std::uint32_t limit) { return 12.0 + limit % 7; }), std::nullopt);
}

struct Target {
  const char* name;
  std::uint32_t wave;
  bool fnuz;
  std::optional<std::uint64_t> cliff;  ///< on its largest device
};

class EachArchitecture : public ::testing::TestWithParam<Target> {
 protected:
  static StackPlan plan(StackPolicy policy, std::uint64_t need, std::uint64_t limit) {
    return plan_stack(policy, {need, limit, architecture_of(GetParam().name).scratch_budget()});
  }
  static std::uint64_t cliff_or(std::uint64_t limit) { return GetParam().cliff.value_or(limit); }
};

INSTANTIATE_TEST_SUITE_P(Stack, EachArchitecture,
                         ::testing::Values(Target{"gfx906", 64, true, 1120}, Target{"gfx908", 64, true, 592},
                                           Target{"gfx90a", 64, true, 640}, Target{"gfx942", 64, true, {}},
                                           Target{"gfx950", 64, false, {}}, Target{"gfx1030", 32, true, 1792},
                                           Target{"gfx1100", 32, true, 1488},
                                           Target{"gfx1151", 32, true, 3584},
                                           Target{"gfx1201", 32, false, 2240}, Target{"sm_90", 32, false, {}},
                                           Target{"gfx700", 64, true, 560}),
                         [](const auto& test) { return test.param.name; });

TEST_P(EachArchitecture, HasItsRow) {
  const Architecture& row = architecture_of(GetParam().name);
  EXPECT_EQ(row.wave, GetParam().wave);
  EXPECT_EQ(row.fnuz, GetParam().fnuz);
  EXPECT_EQ(row.scratch_budget(), GetParam().cliff);
}

TEST_P(EachArchitecture, AutoRaisesNeverLowersAndReportsTheCliff) {
  EXPECT_EQ(plan({}, 256, 128).limit, 256U);
  EXPECT_EQ(plan({}, 0, cliff_or(8000)).warning, "");
  const StackPlan past = plan({}, 0, cliff_or(8000) + 1);
  EXPECT_EQ(past.limit, cliff_or(8000) + 1);
  EXPECT_EQ(past.warning.ends_with("TUTTI_STACK_LIMIT=fit lowers it"), GetParam().cliff.has_value());
}

TEST_P(EachArchitecture, FitStaysUnderTheCliffButNeverUnderTheNeed) {
  EXPECT_EQ(plan({Mode::kFit}, 0, 8000).limit, cliff_or(8000));
  EXPECT_EQ(plan({Mode::kFit}, 0, 8000).warning, "");
  EXPECT_EQ(plan({Mode::kFit}, 0, 128).limit, 128U);
  const StackPlan needy = plan({Mode::kFit}, 9000, 8000);
  EXPECT_EQ(needy.limit, 9000U);
  EXPECT_EQ(needy.warning.ends_with("Tutti's kernels need more"), GetParam().cliff.has_value());
}

TEST_P(EachArchitecture, OffLeavesItAndBytesSetIt) {
  EXPECT_EQ(plan({Mode::kOff}, 9000, 8000).limit, 8000U);
  EXPECT_EQ(plan({Mode::kOff}, 9000, 8000).warning, "");
  EXPECT_EQ(plan({Mode::kBytes, 512}, 0, 8000).limit, 512U);
  EXPECT_EQ(plan({Mode::kBytes, 8000}, 0, 512).warning.empty(), !GetParam().cliff);
  EXPECT_EQ(plan({Mode::kBytes, 64}, 256, 1024).limit, 256U);
  EXPECT_THAT(plan({Mode::kBytes, 64}, 256, 1024).warning, HasSubstr("and not 64"));
}

TEST(StackSettings, OfRcclAreHonouredAndTuttisGoesFirst) {
  const auto policy = [](const std::string& lines) {
    Sources sources;
    read_configuration(lines, "f", sources);
    const Settings settings = read_settings(sources);
    return settings.errors.empty() ? std::pair{settings.stack.mode, settings.stack.bytes}
                                   : std::pair{Mode::kOff, UINT64_MAX};
  };
  EXPECT_EQ(policy("RCCL_STACK_SIZE_OVERRIDE=0").first, Mode::kAuto);
  EXPECT_EQ(policy("NCCL_SET_STACK_SIZE=1").first, Mode::kFit);
  EXPECT_EQ(policy("NCCL_SET_STACK_SIZE=1\nRCCL_STACK_SIZE_OVERRIDE=600"), std::pair(Mode::kBytes, 600UL));
  EXPECT_EQ(policy("NCCL_SET_STACK_SIZE=0\nRCCL_STACK_SIZE_OVERRIDE=600").first, Mode::kOff);
  EXPECT_EQ(policy("NCCL_SET_STACK_SIZE=0\nTUTTI_STACK_LIMIT=Fit").first, Mode::kFit);
  EXPECT_EQ(policy("TUTTI_STACK_LIMIT=688"), std::pair(Mode::kBytes, 688UL));
  EXPECT_EQ(policy("TUTTI_STACK_LIMIT=-1").second, UINT64_MAX);
}

}  // namespace
}  // namespace tutti::test
