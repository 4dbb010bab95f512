// Finalize, revoke, suspend and resume, and ncclCommDump.

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using CommStates = DeviceTest;

std::uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t stat) {
  std::uint64_t value = 99;
  EXPECT_OK(ncclCommMemStats(comm, stat, &value));
  return value;
}

void for_all_in_a_group(const TestComm& world, const std::function<ncclResult_t(ncclComm_t)>& call) {
  ASSERT_OK(ncclGroupStart());
  for (int rank = 0; rank < world.size(); ++rank) EXPECT_OK(call(world.comm(rank)));
  ASSERT_OK(ncclGroupEnd());
}

ncclResult_t suspend(ncclComm_t comm) { return ncclCommSuspend(comm, NCCL_SUSPEND_MEM); }

TEST_F(CommStates, FinalizeWaitsForQueuedWorkAndTakesNoMore) {
  const TestComm world(2);
  const auto data = ascending_arrays(2, 1'000'000, 1);
  in_parallel(2, [&](int rank) {
    EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclCommFinalize(world.comm(rank)));
  });
  EXPECT_TRUE(data[0].read() == std::vector(1'000'000, 3));
  EXPECT_TRUE(failed_with(sum(data[0], world.comm(0), world.stream(0)), ncclInvalidUsage, "is finalized"));
  EXPECT_TRUE(failed_with(ncclCommFinalize(world.comm(0)), ncclInvalidArgument, "finalized already"));
  EXPECT_OK(ncclCommFinalize(nullptr));
}

TEST_F(CommStates, RevokeEndsWorkAndLeavesACommunicatorThatCanBeSplit) {
  const TestComm world(2);
  const Array<int> data(1000, 1);
  ASSERT_OK(sum(data, world.comm(0), world.stream(0)));
  EXPECT_TRUE(failed_with(ncclCommRevoke(world.comm(0), 1), ncclInvalidArgument, "revokeFlags is 1"));
  for (const int rank : {0, 1}) ASSERT_OK(ncclCommRevoke(world.comm(rank), NCCL_REVOKE_DEFAULT));
  EXPECT_OK(world.outcome(0));
  EXPECT_TRUE(failed_with(sum(data, world.comm(0), world.stream(0)), ncclInvalidUsage, "is revoked"));
  EXPECT_EQ(ncclCommFinalize(world.comm(0)), ncclInvalidArgument);
  std::vector<ncclComm_t> made(2);
  in_parallel(2, [&](int rank) { EXPECT_OK(ncclCommSplit(world.comm(rank), 0, 0, &made[rank], nullptr)); });
  EXPECT_TRUE(TestComm(made).run({{.count = 100, .ranks = 2}}));
}

TEST_F(CommStates, SuspendFreesStagingAndResumeStartsAfresh) {
  for (const char* staged : {"0", "1"}) {
    const ScopedSetting transport("NCCL_P2P_DISABLE", staged);
    TestComm world(3);
    const std::vector<Scenario> calls{{{.count = 10, .ranks = 3}},
                                      {{.count = 300'000, .ranks = 3}},
                                      {{Pattern::kSendRecv, 50'000, ncclInt, ncclSum, 0, 3}}};
    const Array<int> data(8, 1);
    ncclComm_t comm = world.comm(0);
    in_parallel(3, [&](int rank) {
      EXPECT_TRUE(failed_with(ncclCommResume(world.comm(rank)), ncclInvalidUsage, "not suspended"));
    });
    for (int cycle = 0; cycle < 2; ++cycle) {
      EXPECT_TRUE(world.run(calls));
      for_all_in_a_group(world, suspend);
      EXPECT_EQ(statistic(comm, ncclStatGpuMemSuspended), 1);
      EXPECT_TRUE(failed_with(sum(data, comm, world.stream(0)), ncclInvalidUsage, "is suspended"));
      for_all_in_a_group(world, ncclCommResume);
      EXPECT_EQ(statistic(comm, ncclStatGpuMemSuspended), 0);
    }
    EXPECT_TRUE(world.run(calls));
    EXPECT_GT(statistic(comm, ncclStatGpuMemSuspend), statistic(comm, ncclStatGpuMemPersist));
    EXPECT_EQ(statistic(comm, ncclStatGpuMemTotal),
              statistic(comm, ncclStatGpuMemSuspend) + statistic(comm, ncclStatGpuMemPersist));
  }
}

TEST_F(CommStates, IfOneRankCannotBeSuspendedNoneIsAndAllCanStillSplit) {
  const TestComm world(2);
  ASSERT_OK(ncclCommRevoke(world.comm(1), NCCL_REVOKE_DEFAULT));
  std::vector<ncclComm_t> made(2);
  in_parallel(2, [&](int rank) {
    EXPECT_TRUE(failed_with(suspend(world.comm(rank)), ncclInvalidUsage, "is revoked"));
    EXPECT_EQ(statistic(world.comm(rank), ncclStatGpuMemSuspended), 0);
    EXPECT_OK(ncclCommSplit(world.comm(rank), 0, 0, &made[rank], nullptr));
  });
  EXPECT_TRUE(TestComm(made).run({{.count = 100, .ranks = 2}}));
}

TEST_F(CommStates, AGraphOutlastsASuspensionThatReturnedItsMemory) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  const TestComm world(2);
  const auto data = ascending_arrays(2, 1000, 1);
  std::vector<harness::Graph> graphs;
  for (const int rank : {0, 1}) {
    harness::begin_capture(world.stream(rank));
    ASSERT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
    graphs.push_back(harness::end_capture(world.stream(rank))());
  }
  const std::size_t before = harness::free_device_memory().value_or(0);
  for_all_in_a_group(world, suspend);
  const std::size_t staging_bytes = statistic(world.comm(0), ncclStatGpuMemSuspend);
  EXPECT_GE(harness::free_device_memory().value_or(0), before + 2 * staging_bytes);
  const Array<char> filler(staging_bytes, 1);  // so that the staging buffers move
  for_all_in_a_group(world, ncclCommResume);
  for (const int rank : {0, 1}) graphs[rank](world.stream(rank));
  for (const int rank : {0, 1}) ASSERT_OK(world.outcome(rank));
  EXPECT_THAT(data[1].read(), ::testing::Each(3));
}

TEST_F(CommStates, ADumpHasTheStateAndTheLatestCall) {
  using ::testing::Pair;
  TestComm world(2);
  ASSERT_TRUE(world.run({{.count = 10, .ranks = 2}}));
  std::unordered_map<std::string, std::string> dump;
  ASSERT_OK(ncclCommDump(world.comm(1), dump));
  EXPECT_THAT(dump,
              ::testing::IsSupersetOf({Pair("rank", "1"), Pair("nRanks", "2"), Pair("state", "\"active\""),
                                       Pair("error", "null"),
                                       Pair("latestCollective", "\"AllReduce(count 10, float, sum)\"")}));
}

TEST(Library, RefusesMscclAndTheDeviceApiWithAReason) {
  mscclAlgoHandle_t handle = 0;
  EXPECT_TRUE(failed_with(mscclLoadAlgo("ring.xml", &handle, 0), ncclInvalidUsage, "MSCCL"));
  EXPECT_TRUE(failed_with(mscclUnloadAlgo(handle), ncclInvalidUsage, "MSCCL"));
  EXPECT_TRUE(failed_with(ncclDevCommCreate(nullptr, nullptr, nullptr), ncclInvalidUsage, "device API"));
  EXPECT_TRUE(failed_with(ncclDevCommDestroy(nullptr, nullptr), ncclInvalidUsage, "device API"));
}

}  // namespace
}  // namespace tutti::test
