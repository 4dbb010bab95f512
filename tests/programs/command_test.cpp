// The tutti command. That `run` swaps the library in is shown in tests/install.

#include <gmock/gmock.h>

#include "programs/shell.hpp"
#include "support/temporary_file.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::ContainsRegex;

TEST(Command, EnvShowsValuesOriginsAndMistakes) {
  const TemporaryFile file(".rccl.conf", "NCCL_DEBUG=warn\nNCCL_MAX_CTAS = 4\n");
  const std::string prefix =
      fmt::format("env -i HOME='{}' NCCL_DEBUG=INFO NCCL_NTHREADS=64 TUTTI_TIMEOUTS=1", file.folder);
  const Outcome outcome = run(prefix, "tutti", "env");
  EXPECT_EQ(outcome.code, 0);
  for (const char* line :
       {"NCCL_DEBUG +INFO +environment", "NCCL_MAX_CTAS +4 +/[^\n]*/.rccl.conf:2", "TUTTI_ALGO +- +default",
        "note: NCCL_NTHREADS", "warning: TUTTI_TIMEOUTS[^\n]*did you mean TUTTI_TIMEOUT"}) {
    EXPECT_THAT(outcome.output, ContainsRegex(line));
  }

  const Outcome bad = run("env NCCL_PROTO=fast", "tutti", "env");
  EXPECT_EQ(bad.code, 1);
  EXPECT_THAT(bad.output, ContainsRegex("error: NCCL_PROTO is \"fast\""));
}

using Probe = DeviceTest;

TEST_F(Probe, ShowsTheMeasuredCliffBesideThePredictedOne) {
  const Outcome outcome = run("", "tutti", "probe stack");
  EXPECT_EQ(outcome.code, harness::kOnGpu ? 0 : 1);
  EXPECT_THAT(outcome.output, ContainsRegex(harness::kOnGpu ? "4096 .*predicted cliff: .*measured cliff: "
                                                            : "host back end"));
}

TEST(Command, RunPassesOnArgumentsEnvironmentAndExitCode) {
  for (const char* separator : {"--", ""}) {
    const Outcome outcome = run("env LD_PRELOAD=libm.so.6", "tutti",
                                fmt::format("run {} sh -c 'echo $LD_PRELOAD $0; exit 7' --help", separator));
    EXPECT_EQ(outcome.code, 7);
    EXPECT_THAT(outcome.output, ContainsRegex("lib[a-z]+.so.[012]:libm.so.6 --help"));
  }
  EXPECT_EQ(run("", "tutti", "run -- /no/such/program").code, 127);
  for (const char* flags : {"", "run", "run --", "walk"}) EXPECT_EQ(run("", "tutti", flags).code, 2) << flags;
}

}  // namespace
}  // namespace tutti::test
