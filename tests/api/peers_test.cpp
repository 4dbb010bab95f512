// Peers that die, abort, leave or are slow.

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/faults.hpp"
#include "support/temporary_file.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

using Peers = DeviceTest;
using PeerProcesses = KillingTest;

constexpr std::size_t kSummed = 1000;  ///< the count that a RankProcess sums

nlohmann::json recent_calls(ncclComm_t comm) {
  std::unordered_map<std::string, std::string> dump;
  EXPECT_OK(ncclCommDump(comm, dump));
  return nlohmann::json::parse(dump["recentCalls"]);
}

TEST_F(PeerProcesses, AKilledRankIsNamedWithinTwoSecondsAndTheSurvivorsShrink) {
  const ncclUniqueId id = new_id();
  const RankProcess victim(id, 2, 4, {"fork", "sums"});  // its forked child survives the kill
  const TestComm world(join_without(id, 2, 4));
  const auto data = ascending_arrays(4, kSummed, 0);
  std::promise<Stopwatch> killing;
  const std::shared_future<Stopwatch> killed = killing.get_future();
  world.each([&](int rank) {
    if (rank == 2) return;
    ncclResult_t result = ncclSuccess;
    for (int call = 0; result == ncclSuccess; ++call) {
      if (rank == 0 && call == 20) {
        killing.set_value({});
        victim.signal(SIGKILL);
      }
      result = final_result(world, rank, sum(data[rank], world.comm(rank), world.stream(rank)));
    }
    EXPECT_TRUE(failed_with(result, ncclRemoteError, "rank 2 has ended or been killed"));
    ASSERT_EQ(killed.wait_for(std::chrono::seconds(0)), std::future_status::ready);
    EXPECT_LT(killed.get().seconds(), 2);
    if (rank == 0) RecordProperty("seconds", std::to_string(killed.get().seconds()));
  });

  int dead = 2;
  std::vector<ncclComm_t> made(3);
  in_parallel(3, [&](int i) {
    EXPECT_OK(ncclCommShrink(world.comm(i < 2 ? i : 3), &dead, 1, &made[i], nullptr, NCCL_SHRINK_DEFAULT));
  });
  EXPECT_TRUE(TestComm(made).run({{.count = 100'000, .ranks = 3}}));
}

TEST_F(PeerProcesses, ARankThatGoesOnReplayingIsEndedUnlessItPolls) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  const ScopedSetting limit("TUTTI_FAILED_REPLAY_TIME", "1");
  for (const bool polls : {false, true}) {
    const ncclUniqueId id = new_id();
    RankProcess server(id, 1, 2, {polls ? "polled-replays" : "replays"});
    ncclComm_t comm = join_without(id, 1, 2)[0];
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    ASSERT_OK(ncclCommAbort(comm));
    EXPECT_EQ(server.await(), polls ? 0 : -1);
  }
}

TEST_F(PeerProcesses, IdleRanksLearnOfOneThatExitsOrAborts) {
  for (const auto& [steps, phrase] :
       {std::pair<std::vector<std::string>, std::string>{{}, "rank 1 has ended"},
        {{"abort", "wait"}, "rank 1 has aborted"}}) {
    const ncclUniqueId id = new_id();
    const RankProcess remote(id, 1, 5, steps);
    const TestComm world(join_without(id, 1, 5));
    for (const int rank : {0, 2, 3, 4}) {
      EXPECT_TRUE(failed_with(await_failure(world.comm(rank)), ncclRemoteError, phrase));
    }
  }
}

TEST_F(PeerProcesses, LeavingInOrderIsNoFailureUntilARankWaitsForIt) {
  for (const char* step : {"destroy", "finalize"}) {
    const ncclUniqueId id = new_id();
    RankProcess remote(id, 2, 4, {step});
    const TestComm world(join_without(id, 2, 4));
    const auto data = ascending_arrays(4, kSummed, 0);
    ASSERT_EQ(remote.await(), 0);
    // Longer than it takes to declare a rank lost.
    std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    ASSERT_OK(ncclSend(data[1].data(), kSummed, ncclInt, 3, world.comm(1), world.stream(1)));
    ASSERT_OK(final_result(world, 3,
                           ncclRecv(data[3].data(), kSummed, ncclInt, 1, world.comm(3), world.stream(3))));
    EXPECT_THAT(data[3].read(), ::testing::Each(1));

    // Rank 0 is no neighbour of rank 2.
    const ncclResult_t result = ncclRecv(data[0].data(), kSummed, ncclInt, 2, world.comm(0), world.stream(0));
    EXPECT_TRUE(failed_with(final_result(world, 0, result), ncclRemoteError, "rank 2 has left"));
    EXPECT_TRUE(failed_with(await_failure(world.comm(3)), ncclRemoteError, "rank 0 is waiting for rank 2"));
  }
}

TEST_F(Peers, ARankThatWaitsForOneThatHasRevokedFails) {
  const TestComm world(2);
  const Array<int> data(kSummed, 1);
  ASSERT_OK(ncclCommRevoke(world.comm(1), NCCL_REVOKE_DEFAULT));
  EXPECT_TRUE(failed_with(final_result(world, 0, sum(data, world.comm(0), world.stream(0))), ncclRemoteError,
                          "rank 1 has revoked"));
}

TEST_F(Peers, ASplitOrAShrinkEndsIfARankThatItNeedsIsLost) {
  const TestComm world(4);
  ASSERT_OK(ncclCommAbort(world.comm(2)));
  int excluded = 3;
  in_parallel(3, [&](int i) {
    ncclComm_t made = nullptr;
    const ncclResult_t result =
        i < 2 ? ncclCommShrink(world.comm(i), &excluded, 1, &made, nullptr, NCCL_SHRINK_ABORT)
              : ncclCommSplit(world.comm(3), 0, 0, &made, nullptr);
    EXPECT_TRUE(failed_with(result, ncclRemoteError, i == 2 ? "rank 2 has aborted" : "rank"));
  });
}

TEST_F(Peers, AnAbortReturnsWithinASecondDuringInit) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  ASSERT_EQ(ncclCommInitRankConfig(&comm, 2, new_id(), 0, &config), ncclInProgress);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const Stopwatch watch;
  EXPECT_OK(ncclCommAbort(comm));
  EXPECT_LT(watch.seconds(), 1);
}

TEST_F(Peers, ASlowRankDrawsAWarningAndNoFailure) {
  const TestComm world = world_with("TUTTI_WARN_TIME", "1", 2);
  const auto data = ascending_arrays(2, kSummed, 1);
  world.each([&](int rank) { EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank))); });
  const TemporaryFile log("warnings");
  {
    const ScopedSetting debug("NCCL_DEBUG", "WARN");
    const ScopedSetting file("NCCL_DEBUG_FILE", log.path);
    ncclResetDebugInit();
  }
  ASSERT_OK(sum(data[0], world.comm(0), world.stream(0)));
  std::string warning;
  EXPECT_TRUE(eventually([&] { return std::getline(std::ifstream(log.path), warning).good(); }));
  EXPECT_THAT(warning,
              HasSubstr("rank 0 of 2: has waited 1 s for rank 1, after 1 collectives, in AllReduce(count "
                        "1000, int32, sum); the last call of rank 1 was collective 1, AllReduce"));
  ASSERT_OK(sum(data[1], world.comm(1), world.stream(1)));
  for (const int rank : {0, 1}) EXPECT_OK(world.outcome(rank));
  EXPECT_THAT(data[0].read(), ::testing::Each(6));
  ncclResetDebugInit();
}

TEST_F(PeerProcesses, AStoppedProcessIsNotTakenForDead) {
  const ScopedSetting cut_off("TUTTI_HOST_TIMEOUT", "2");
  const ncclUniqueId id = new_id();
  RankProcess remote(id, 1, 2, {"wait", "sum", "destroy"});
  const TestComm world(join_without(id, 1, 2));
  const Array<int> data(kSummed, 5);
  remote.signal(SIGSTOP);
  ASSERT_OK(sum(data, world.comm(0), world.stream(0)));
  std::this_thread::sleep_for(std::chrono::seconds(4));
  EXPECT_TRUE(recent_calls(world.comm(0)).at(1).is_null());
  remote.signal(SIGCONT);
  remote.release();
  EXPECT_OK(world.outcome(0));
  EXPECT_EQ(remote.await(), 0);
}

TEST_F(Peers, ATimeoutNamesTheLateRankAndItsLastCallOnAllRanks) {
  SKIP_ACROSS_HOSTS();  // across hosts a rank may wait for rank 3 only indirectly, as in the next test
  const TestComm world = world_with("TUTTI_TIMEOUT", "2", 4);
  const auto data = ascending_arrays(4, 8, 0);
  world.each([&](int rank) {
    for (int call = 0; call < 640; ++call) ASSERT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
    if (rank != 3) sum(data[rank], world.comm(rank), world.stream(rank));
    const ncclResult_t result = await_failure(world.comm(rank));
    EXPECT_TRUE(failed_with(result, ncclTimeout, "communicator "));
    EXPECT_TRUE(failed_with(result, ncclTimeout,
                            "for rank 3, after 640 collectives, in AllReduce(count 8, int32, sum); the last "
                            "call of rank 3 was collective 640, AllReduce(count 8, int32, sum)"));
  });
  const nlohmann::json calls = recent_calls(world.comm(1));
  ASSERT_EQ(calls.size(), 4);
  for (int rank = 0; rank < 4; ++rank) {
    ASSERT_EQ(calls[rank].size(), 16);
    EXPECT_EQ(calls[rank].back(),
              fmt::format("collective {}, AllReduce(count 8, int32, sum)", rank == 3 ? 640 : 641));
  }
}

TEST_F(Peers, ATimeoutNamesTheRankThatWaitsForNobody) {
  const TestComm world = world_with("TUTTI_TIMEOUT", "3", 3);
  const auto data = ascending_arrays(3, 8, 0);
  ASSERT_OK(ncclSend(data[2].data(), 4, ncclInt, 0, world.comm(2), world.stream(2)));
  ASSERT_OK(ncclRecv(data[0].data(), 8, ncclInt, 1, world.comm(0), world.stream(0)));
  std::this_thread::sleep_for(std::chrono::seconds(1));
  ASSERT_OK(ncclRecv(data[1].data(), 8, ncclInt, 2, world.comm(1), world.stream(1)));
  EXPECT_TRUE(
      failed_with(world.outcome(0), ncclTimeout,
                  "rank 1 is held up by rank 2; the last call of rank 2 was a send of 16 bytes to rank 0"));
  EXPECT_EQ(world.outcome(1), ncclTimeout);
}

TEST_F(Peers, AnAbortReturnsWithinASecondBehindAnotherCommunicator) {
  const std::array<TestComm, 2> worlds{TestComm(2), TestComm(2)};
  const Array<int> data(8, 1);
  tuttiStream_t stream = worlds[0].stream(0);
  for (const TestComm& world : worlds) ASSERT_OK(sum(data, world.comm(0), stream));
  for (const int i : {1, 0}) {
    EXPECT_OK(worlds[0].pending_error(0));
    for (const int rank : {0, 1}) {
      const Stopwatch watch;
      std::thread([&] { EXPECT_OK(ncclCommAbort(worlds.at(i).comm(rank))); }).join();
      EXPECT_LT(watch.seconds(), 1);
      RecordProperty(fmt::format("seconds{}{}", i, rank), std::to_string(watch.seconds()));
    }
  }
  harness::synchronize(stream);
  EXPECT_TRUE(TestComm(2).run({{.count = 100, .ranks = 2}}));
}

TEST_F(PeerProcesses, AnAbortReturnsWithinASecondWhileAPeerIsStopped) {
  const ncclUniqueId id = new_id();
  RankProcess remote(id, 1, 2, {"wait", "sums"});
  const TestComm world(join_without(id, 1, 2));
  const Array<int> data(kSummed, 1);
  remote.signal(SIGSTOP);
  ASSERT_OK(sum(data, world.comm(0), world.stream(0)));
  const Stopwatch watch;
  ASSERT_OK(ncclCommAbort(world.comm(0)));
  EXPECT_LT(watch.seconds(), 1);
  remote.signal(SIGCONT);
  remote.release();
  EXPECT_EQ(remote.await(), ncclRemoteError);
}

}  // namespace
}  // namespace tutti::test
