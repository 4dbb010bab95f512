// Ranks on different GPUs that disagree, never come, or are aborted.

#include <thread>

#include "gpus/fixture.hpp"

namespace tutti::test {
namespace {

class Failures : public OnEachGpu {
  SmallWindows windows_;
};

TEST_F(Failures, AMismatchIsAnErrorOnEveryRank) {
  const Team team(all_gpus());
  const auto data = arrays_of(team, 64, 1);
  team.each([&](int rank) {
    ncclAllReduce(data[rank].data(), data[rank].data(), rank == 1 ? 63 : 64, ncclInt, ncclSum,
                  team.comm(rank), team.stream(rank));
  });
  for (int rank = 0; rank < team.size(); ++rank)
    EXPECT_TRUE(failed_with(team.outcome(rank), ncclInvalidUsage, "count 63"));
  EXPECT_THAT(data[0].read(), ::testing::Each(-1)) << "as floats, these are NaN";
}

TEST_F(Failures, AnAbortEndsAKernelThatWaits) {
  const ScopedSetting timeout("TUTTI_TIMEOUT", "600");
  const Team team(all_gpus());
  const auto data = arrays_of(team, 64, 1);
  ASSERT_OK(sum(data[0], team.comm(0), team.stream(0)));
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const auto start = std::chrono::steady_clock::now();
  ASSERT_OK(ncclCommAbort(team.comm(0)));
  harness::synchronize(team.stream(0));
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(300)) << "its deadline ended it";
}

TEST_F(Failures, AKernelThatWaitsEndsAtTheDeadline) {
  const Team parent(all_gpus());  // the runtime has started, so that the short deadline can be kept
  const ScopedSetting timeout("TUTTI_TIMEOUT", "5");
  const Team team(all_gpus());
  const auto data = arrays_of(team, 64, 1);
  ASSERT_OK(sum(data[0], team.comm(0), team.stream(0)));
  EXPECT_TRUE(failed_with(team.outcome(0), ncclTimeout, "TUTTI_TIMEOUT"));
}

TEST_F(Failures, AStreamOfAnotherGpuIsRefusedBeforeAnythingRuns) {
  if (harness::device_count() == 1) GTEST_SKIP() << "needs two GPUs";
  Team team(all_gpus());
  const auto data = arrays_of(team, 64, 1);
  EXPECT_TRUE(failed_with(sum(data[0], team.comm(0), team.stream(1)), ncclUnhandledCudaError,
                          "the communicator's device"));
  EXPECT_TRUE(team.run({{Pattern::kAllReduce, 64, ncclFloat, ncclSum, 0, team.size()}}));
}

}  // namespace
}  // namespace tutti::test
