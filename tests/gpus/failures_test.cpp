// Ranks on different GPUs that disagree, never come, or are aborted.

#include <thread>

#include "gpus/fixture.hpp"

namespace tutti::test {
namespace {

class Failures : public OnEachGpu {
  SmallStaging small_staging_;
};

TEST_F(Failures, AMismatchIsAnErrorOnEveryRank) {
  const TestComm world(all_gpus());
  const auto data = arrays_of(world, 64, 1);
  world.each([&](int rank) {
    ncclAllReduce(data[rank].data(), data[rank].data(), rank == 1 ? 63 : 64, ncclInt, ncclSum,
                  world.comm(rank), world.stream(rank));
  });
  for (int rank = 0; rank < world.size(); ++rank)
    EXPECT_TRUE(failed_with(world.outcome(rank), ncclInvalidUsage, "count 63"));
  EXPECT_THAT(data[0].read(), ::testing::Each(-1)) << "as floats, these are NaN";
}

TEST_F(Failures, AnAbortEndsAKernelThatWaits) {
  const ScopedSetting timeout("TUTTI_TIMEOUT", "600");
  const TestComm world(all_gpus());
  const auto data = arrays_of(world, 64, 1);
  ASSERT_OK(sum(data[0], world.comm(0), world.stream(0)));
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const auto start = std::chrono::steady_clock::now();
  ASSERT_OK(ncclCommAbort(world.comm(0)));
  harness::synchronize(world.stream(0));
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(300)) << "its deadline ended it";
}

TEST_F(Failures, AKernelThatWaitsEndsAtTheDeadline) {
  const TestComm parent(all_gpus());  // starts the runtime, so that the next init meets the short timeout
  const ScopedSetting timeout("TUTTI_TIMEOUT", "5");
  const TestComm world(all_gpus());
  const auto data = arrays_of(world, 64, 1);
  ASSERT_OK(sum(data[0], world.comm(0), world.stream(0)));
  EXPECT_TRUE(failed_with(world.outcome(0), ncclTimeout, "TUTTI_TIMEOUT"));
}

TEST_F(Failures, AStreamOfAnotherGpuIsRefusedBeforeAnythingRuns) {
  if (harness::device_count() == 1) GTEST_SKIP() << "needs two GPUs";
  TestComm world(all_gpus());
  const auto data = arrays_of(world, 64, 1);
  EXPECT_TRUE(failed_with(sum(data[0], world.comm(0), world.stream(1)), ncclUnhandledCudaError,
                          "the communicator's device"));
  EXPECT_TRUE(world.run({{Pattern::kAllReduce, 64, ncclFloat, ncclSum, 0, world.size()}}));
}

}  // namespace
}  // namespace tutti::test
