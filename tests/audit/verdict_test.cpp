// Which properties of a kernel the audit reports as violations.

#include "audit/verdict.hpp"

#include <gmock/gmock.h>

#include "topology/architecture.hpp"

namespace tutti::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<std::string_view> violations(const audit::Kernel& kernel, bool strict = false) {
  std::vector<std::string_view> names;
  for (const audit::Violation& violation : audit::judge(kernel, strict).violations) {
    names.push_back(violation.name);
  }
  return names;
}

TEST(AuditVerdict, ScratchMayReachItsTargetsBudget) {
  for (const char* target : {"gfx908", "gfx90a:xnack+", "gfx1100", "gfx9999"}) {
    const std::uint32_t budget = architecture_of(target).scratch_budget().value_or(0);
    EXPECT_THAT(violations({.target = target, .scratch = budget}), IsEmpty());
    EXPECT_THAT(violations({.target = target, .scratch = budget + 1}), ElementsAre("scratch"));
  }
  EXPECT_THAT(violations({.target = "gfx942", .scratch = 100000}), IsEmpty());
}

TEST(AuditVerdict, StrictAllowsNoScratch) {
  for (const char* target : {"gfx90a", "gfx942"}) {
    EXPECT_THAT(violations({.target = target}, true), IsEmpty());
    EXPECT_THAT(violations({.target = target, .scratch = 4}, true), ElementsAre("scratch"));
  }
}

TEST(AuditVerdict, OnlySpillsToMemoryCount) {
  EXPECT_THAT(violations({.target = "gfx942", .vgpr_spills = 1, .scratch = 4}), ElementsAre("spill"));
  EXPECT_THAT(violations({.target = "gfx942", .vgpr_spills = 9, .sgpr_spills = 9}, true), IsEmpty());
  EXPECT_THAT(violations({.target = "gfx942", .sgpr_spills = 9, .scratch = 4}), IsEmpty());
}

TEST(AuditVerdict, DynamicStackAndHostcallFailEvenWithoutACliff) {
  EXPECT_THAT(violations({.target = "gfx942", .dynamic_stack = true}), ElementsAre("dynamic-stack"));
  EXPECT_THAT(violations({.target = "gfx942", .hostcall = true}), ElementsAre("hostcall"));
}

}  // namespace
}  // namespace tutti::test
