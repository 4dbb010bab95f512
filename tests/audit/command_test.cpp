// tutti audit, as a program.

#include <nlohmann/json.hpp>

#include "audit/builders.hpp"
#include "programs/shell.hpp"
#include "support/temporary_file.hpp"

namespace tutti::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

const Kernel kTable{"gfx942", "table", 10, 2, 30, 0, 4, 64};
const Kernel kCaller{.target = "gfx1100", .name = "caller", .dynamic_stack = true, .hostcall = true};

Outcome audit_file(const std::string& contents, const std::string& flags = "") {
  const TemporaryFile file("binary", contents);
  return run("", "tutti", fmt::format("audit {} '{}'", flags, file.path));
}

TEST(AuditCommand, ListsKernelsAndFailsOnAViolation) {
  const Outcome passing = audit_file(library({bundle({kTable})}));
  EXPECT_EQ(passing.code, 0);
  EXPECT_THAT(passing.output, ContainsRegex("gfx942 +10 +2 +30 +0 +4 +64 +- +ok +table\n"));

  const Outcome failing = audit_file(library({bundle({kTable}), bundle({kCaller})}));
  EXPECT_EQ(failing.code, 1);
  EXPECT_THAT(failing.output, ContainsRegex("0\\+ +1488 +dynamic-stack,hostcall +caller\ngfx942"));
  EXPECT_THAT(failing.output, HasSubstr("1 of 2\ndynamic-stack: "));
}

TEST(AuditCommand, WritesJson) {
  const Outcome outcome = audit_file(bundle({kTable}), "--json --strict");
  EXPECT_EQ(outcome.code, 1);
  auto json = nlohmann::json::parse(outcome.output);
  EXPECT_EQ(json.erase("file"), 1);
  EXPECT_EQ(json, nlohmann::json::parse(R"({
    "format": "tutti-audit", "version": 1, "strict": true, "failures": 1,
    "kernels": [{"target": "gfx942", "name": "table", "vgprs": 10, "agprs": 2, "sgprs": 30,
                 "vgpr_spills": 0, "sgpr_spills": 4, "scratch": 64, "scratch_budget": 0,
                 "dynamic_stack": false, "hostcall": false, "violations": ["scratch"]}]})"));
}

TEST(AuditCommand, ExtractsCodeObjects) {
  const TemporaryFile second("1.gfx942.co");
  EXPECT_EQ(audit_file(compressed(bundle({kCaller, kTable})), "--extract " + second.folder).code, 1);
  EXPECT_EQ(second.read(), code_object({kTable}));
}

TEST(AuditCommand, ExitsWithTwoIfItCannotAudit) {
  const std::string good = library({bundle({kTable})});
  for (const auto& [reason, outcome] : std::vector<std::pair<std::string, Outcome>>{
           {"binary: truncated", audit_file(good.substr(0, 100))},
           {"binary: it is empty", audit_file("")},
           {"cannot make", audit_file(good, "--extract /dev/null/folder")},
           {"--lenient", audit_file(good, "--lenient")},
           {"no HIP code", run("", "tutti", "audit " + built("bin/tutti"))},
           {"No such file", run("", "tutti", "audit /no/such/file")},
           {"not a regular file", run("", "tutti", "audit .")},
           {"BINARY is required", run("", "tutti", "audit")}}) {
    EXPECT_EQ(outcome.code, 2) << reason;
    EXPECT_THAT(outcome.output, HasSubstr(reason));
  }
}

}  // namespace
}  // namespace tutti::test
