// Windows, puts and signals.

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using OneSidedCalls = DeviceTest;

std::vector<ncclWindow_t> make_windows(const TestComm& world, const std::vector<Array<int>>& arrays) {
  std::vector<ncclWindow_t> windows(arrays.size());
  EXPECT_OK(ncclGroupStart());
  for (int rank = 0; rank < world.size(); ++rank) {
    EXPECT_OK(ncclCommWindowRegister(world.comm(rank), arrays[rank].data(), arrays[rank].size() * sizeof(int),
                                     &windows[rank], NCCL_WIN_COLL_SYMMETRIC));
  }
  EXPECT_OK(ncclGroupEnd());
  return windows;
}

TEST_F(OneSidedCalls, PutsGatherOnEveryRankAndAreThereAfterTheWait) {
  SKIP_ACROSS_HOSTS();
  constexpr int kRanks = 3;
  constexpr std::size_t kPart = 100'001;
  const TestComm world(kRanks);
  const auto gathered = ascending_arrays(kRanks, kRanks * kPart, -9);
  const std::vector<ncclWindow_t> windows = make_windows(world, gathered);
  for (const int round : {10, 20}) {
    const auto own = ascending_arrays(kRanks, kPart, round);
    std::vector<int> expected;
    for (int rank = 0; rank < kRanks; ++rank) expected.insert(expected.end(), kPart, round + rank);
    world.each([&](int rank) {
      std::vector<ncclWaitSignalDesc_t> wanted;
      for (int peer = 0; peer < kRanks; ++peer) wanted.push_back({2, peer, 0, 0});
      EXPECT_OK(ncclGroupStart());
      // The wait runs last in its group.
      EXPECT_OK(ncclWaitSignal(kRanks, wanted.data(), world.comm(rank), world.stream(rank)));
      for (int peer = 0; peer < kRanks; ++peer) {
        EXPECT_OK(ncclSignal(peer, 0, 0, 0, world.comm(rank), world.stream(rank)));
        EXPECT_OK(ncclPutSignal(own[rank].data(), kPart, ncclInt, peer, windows[rank],
                                rank * kPart * sizeof(int), 0, 0, 0, world.comm(rank), world.stream(rank)));
      }
      EXPECT_OK(ncclGroupEnd());
    });
    for (const Array<int>& array : gathered) EXPECT_TRUE(array.read() == expected);
  }
}

TEST_F(OneSidedCalls, AWaitCountsSignalsAndEndsAtTheTimeout) {
  const TestComm world = [] {
    const ScopedSetting timeout("TUTTI_TIMEOUT", "0.3");
    return TestComm(2);
  }();
  const auto wait_for = [&](int signals) {
    ncclWaitSignalDesc_t wanted{signals, 1, 0, 0};
    ncclWaitSignal(1, &wanted, world.comm(0), world.stream(0));
    return world.outcome(0);
  };
  for (int i = 0; i < 3; ++i) ASSERT_OK(ncclSignal(0, 0, 0, 0, world.comm(1), world.stream(1)));
  ASSERT_OK(world.outcome(1));
  EXPECT_OK(wait_for(2));
  EXPECT_OK(wait_for(1));
  EXPECT_TRUE(failed_with(wait_for(1), ncclTimeout, "for rank 1"));
}

TEST_F(OneSidedCalls, APutMustFitAWindowThatCanBeReached) {
  const ScopedSetting transport("NCCL_P2P_DISABLE", "1");
  const TestComm world(2);
  const auto data = ascending_arrays(2, 10, 1);
  const std::vector<ncclWindow_t> windows = make_windows(world, data);
  const auto put = [&](ncclWindow_t window, std::size_t offset, int index = 0) {
    return ncclPutSignal(data[0].data(), 2, ncclInt, 1, window, offset, index, 0, 0, world.comm(0),
                         world.stream(0));
  };
  EXPECT_TRUE(
      failed_with(put(windows[0], 33), ncclInvalidArgument, "do not fit the window of rank 1, which has 40"));
  EXPECT_TRUE(failed_with(put(windows[0], 0, 1), ncclInvalidArgument, "sigIdx is 1"));
  EXPECT_TRUE(failed_with(put(windows[1], 0), ncclInvalidArgument, "not one that is registered"));
  EXPECT_TRUE(failed_with(put(windows[0], 32), ncclInvalidUsage, "could not be mapped"));

  void* own = nullptr;
  EXPECT_OK(ncclWinGetUserPtr(world.comm(1), windows[1], &own));
  EXPECT_EQ(own, data[1].data());
  EXPECT_OK(ncclCommWindowDeregister(world.comm(1), windows[1]));
  EXPECT_EQ(ncclWinGetUserPtr(world.comm(1), windows[1], &own), ncclInvalidArgument);
}

}  // namespace
}  // namespace tutti::test
