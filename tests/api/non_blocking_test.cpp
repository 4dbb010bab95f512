// Communicators whose config has blocking = 0.

#include <thread>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

class NonBlocking : public DeviceTest {
 protected:
  static ncclComm_t start(const ncclUniqueId& id, int rank, int ranks = 2) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    EXPECT_EQ(ncclCommInitRankConfig(&comm, ranks, id, rank, &config), ncclInProgress);
    return comm;
  }

  static ncclResult_t state_of(ncclComm_t comm) {
    ncclResult_t state = ncclInternalError;
    EXPECT_OK(ncclCommGetAsyncError(comm, &state));
    return state;
  }

  static ncclResult_t await(ncclComm_t comm) {
    while (state_of(comm) == ncclInProgress) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return state_of(comm);
  }
};

TEST_F(NonBlocking, OneThreadInitsSplitsAndDestroysTwoRanks) {
  const ncclUniqueId id = new_id();
  std::vector comms{start(id, 0)};
  int count = 0;
  EXPECT_EQ(state_of(comms[0]), ncclInProgress);
  EXPECT_TRUE(failed_with(ncclCommCount(comms[0], &count), ncclInvalidArgument, "still in progress"));
  comms.push_back(start(id, 1));
  for (ncclComm_t comm : comms) ASSERT_OK(await(comm));
  TestComm world(comms);
  EXPECT_TRUE(world.run({{.count = 100, .ranks = 2}}));

  // Poll the parent communicator, as PyTorch does.
  std::vector<ncclComm_t> children(2);
  EXPECT_EQ(ncclCommSplit(comms[0], 0, 0, children.data(), nullptr), ncclInProgress);
  EXPECT_EQ(state_of(comms[0]), ncclInProgress);
  EXPECT_EQ(ncclCommSplit(comms[1], 0, 0, &children[1], nullptr), ncclInProgress);
  for (ncclComm_t comm : comms) ASSERT_OK(await(comm));
  EXPECT_TRUE(TestComm(children).run({{.count = 100, .ranks = 2}}));

  ASSERT_OK(ncclGroupStart());
  for (ncclComm_t comm : comms) EXPECT_OK(ncclCommFinalize(comm));
  EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
  for (ncclComm_t comm : comms) {
    EXPECT_OK(await(comm));
    EXPECT_OK(ncclCommDestroy(comm));
  }
}

TEST_F(NonBlocking, AbortEndsAnInitAndThePeersLearnOfIt) {
  const ncclUniqueId id = new_id();
  const std::array comms{start(id, 0, 3), start(id, 1, 3)};
  EXPECT_OK(ncclCommAbort(comms[0]));
  EXPECT_THAT(await(comms[1]), ::testing::AnyOf(ncclInvalidUsage, ncclRemoteError));
  int count = 0;
  EXPECT_EQ(ncclCommCount(comms[1], &count), state_of(comms[1]));
  EXPECT_OK(ncclCommDestroy(comms[1]));
}

TEST_F(NonBlocking, AbortEndsABlockingSplitToo) {
  const TestComm world(2);
  ncclComm_t child = nullptr;
  auto blocked =
      std::async(std::launch::async, [&] { return ncclCommSplit(world.comm(0), 0, 0, &child, nullptr); });
  EXPECT_EQ(blocked.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_OK(state_of(world.comm(0)));
  EXPECT_OK(ncclCommRevoke(world.comm(0), NCCL_REVOKE_DEFAULT));
  EXPECT_OK(ncclCommAbort(world.comm(0)));
  EXPECT_EQ(blocked.get(), ncclInvalidUsage);
  EXPECT_EQ(child, nullptr);
}

TEST_F(NonBlocking, AnAbortBeforeTheEndOfTheGroupIsNotLost) {
  const TestComm world(2);
  ncclComm_t child = nullptr;
  ASSERT_OK(ncclGroupStart());
  EXPECT_OK(ncclCommSplit(world.comm(0), 0, 0, &child, nullptr));
  EXPECT_NE(child, nullptr);
  std::thread([&] { EXPECT_OK(ncclCommAbort(world.comm(0))); }).join();
  EXPECT_TRUE(failed_with(ncclGroupEnd(), ncclInvalidUsage, "aborted"));
  EXPECT_EQ(ncclCommDestroy(child), ncclInvalidArgument);
}

TEST_F(NonBlocking, AWindowIsReadyWhenItsCallReturns) {
  const TestComm world(std::vector{start(new_id(), 0, 1)});
  ASSERT_OK(await(world.comm(0)));
  const Array<int> data(4, 0);
  ncclWindow_t window = nullptr;
  EXPECT_OK(ncclCommWindowRegister(world.comm(0), data.data(), sizeof(int), &window, NCCL_WIN_DEFAULT));
  EXPECT_NE(window, nullptr);
}

TEST_F(NonBlocking, TheSettingOverridesTheConfig) {
  const ScopedSetting blocking("NCCL_COMM_BLOCKING", "0");
  ncclComm_t comm = nullptr;
  EXPECT_EQ(ncclCommInitRank(&comm, 1, new_id(), 0), ncclInProgress);
  EXPECT_OK(ncclCommDestroy(comm));
}

}  // namespace
}  // namespace tutti::test
