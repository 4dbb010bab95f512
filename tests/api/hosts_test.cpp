// Behaviour specific to communicators that span hosts. TEST_HOSTS runs the other API tests across hosts.

#include <link.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <unordered_map>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

using Hosts = DeviceTest;

std::string dumped(ncclComm_t comm, const std::string& key) {
  std::unordered_map<std::string, std::string> dump;
  EXPECT_OK(ncclCommDump(comm, dump));
  return dump[key];
}

bool has_loaded_libfabric() {
  const auto is_libfabric = [](dl_phdr_info* object, std::size_t, void*) {
    return std::string_view(object->dlpi_name).find("libfabric") != std::string_view::npos ? 1 : 0;
  };
  return dl_iterate_phdr(is_libfabric, nullptr) != 0;
}

TEST_F(Hosts, LibfabricIsLoadedOnlyAcrossHostsAndLeavesTheSignalHandlers) {
  if (has_loaded_libfabric() && ::testing::UnitTest::GetInstance()->test_to_run_count() > 1)
    GTEST_SKIP() << "needs a process of its own";
  EXPECT_TRUE(TestComm(2, "aa").run({{.count = 10, .ranks = 2}}));
  EXPECT_FALSE(has_loaded_libfabric());

  const auto handlers = [] {
    std::vector<void*> all;
    for (int number = 1; number < SIGSYS; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      all.push_back(reinterpret_cast<void*>(action.sa_handler));
    }
    return all;
  };
  const std::vector<void*> before = handlers();
  EXPECT_TRUE(TestComm(2, "ab").run({{.count = 10, .ranks = 2}}));
  EXPECT_TRUE(has_loaded_libfabric());
  EXPECT_EQ(handlers(), before);
}

TEST_F(Hosts, RanksConnectOnlyWhenAndWhereTheyMust) {
  TestComm world(8, "abcdefgh");
  EXPECT_THAT(dumped(world.comm(6), "transport"), HasSubstr(" on "));
  EXPECT_EQ(dumped(world.comm(6), "hosts"), "8");
  EXPECT_EQ(dumped(world.comm(6), "connections"), "0");
  ASSERT_TRUE(world.run({{.count = 10, .ranks = 8}}));
  EXPECT_EQ(dumped(world.comm(6), "connections"), "1");  // to its parent in the tree
  ASSERT_TRUE(world.run({{.count = 1'000'000, .ranks = 8}}));
  EXPECT_EQ(dumped(world.comm(6), "connections"), "3");
  ASSERT_TRUE(world.run({{.pattern = Pattern::kAllToAll, .count = 10, .ranks = 8}}));
  EXPECT_EQ(dumped(world.comm(6), "connections"), "7");
}

TEST_F(Hosts, MemStatsCountStagingAndNetStaging) {
  const ScopedSetting debug("NCCL_DEBUG", "INFO");
  std::unique_ptr<TestComm> world;
  const std::string log = output_of([&] { world = std::make_unique<TestComm>(2, "ab"); });
  const std::uint64_t staging_bytes = std::stoull(log.substr(log.find("staging of ") + 11)) * 1024;
  std::uint64_t reported = 0;
  ASSERT_OK(ncclCommMemStats(world->comm(0), ncclStatGpuMemSuspend, &reported));
  EXPECT_GT(reported, 2 * staging_bytes) << "net staging has twice as many slots, each way";
}

TEST_F(Hosts, SignalsCrossInAnyNumber) {
  constexpr int kSignals = 2000;  // more than the proxy FIFO holds
  const TestComm world(2, "ab");
  world.each([&](int rank) {
    for (int i = 0; i < kSignals; ++i)
      EXPECT_OK(ncclSignal(1 - rank, 0, 0, 0, world.comm(rank), world.stream(rank)));
    ncclWaitSignalDesc_t wanted{kSignals, 1 - rank, 0, 0};
    EXPECT_OK(ncclWaitSignal(1, &wanted, world.comm(rank), world.stream(rank)));
  });
  for (const int rank : {0, 1}) EXPECT_OK(world.outcome(rank));
}

TEST_F(Hosts, OverTcpOnlyLargePiecesTakeASocketEachWay) {
  TestComm world(2, "ab");
  const std::string transport = dumped(world.comm(0), "transport");
  ASSERT_THAT(transport, ::testing::HasSubstr(" on "));
  if (transport.find("net on") == std::string::npos && transport.find("tcp on") == std::string::npos)
    GTEST_SKIP() << "needs TCP with no layer on top";
  const auto sockets_after = [&](std::size_t count) {
    EXPECT_TRUE(world.run({{.count = count, .ranks = 2}}));
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [](const auto& entry) { return entry.is_socket(); });
  };
  const auto few = sockets_after(10);
  EXPECT_LE(sockets_after(1000), few);
  EXPECT_GT(sockets_after(1'000'000), few);
}

TEST_F(Hosts, ASendArrivesAfterTheSenderIsDestroyed) {
  for (const int from : {0, 1}) {
    const int to = 1 - from;
    const TestComm world(2, "ab");
    const auto data = ascending_arrays(2, 50'000, 1);
    ASSERT_OK(
        ncclSend(data[from].data(), data[from].size(), ncclInt, to, world.comm(from), world.stream(from)));
    ASSERT_OK(ncclCommDestroy(world.comm(from)));
    ASSERT_OK(ncclRecv(data[to].data(), data[to].size(), ncclInt, from, world.comm(to), world.stream(to)));
    ASSERT_OK(world.outcome(to));
    EXPECT_THAT(data[to].read(), ::testing::Each(from + 1));
  }
}

TEST_F(Hosts, APieceOfAnotherCallIsAnError) {
  const TestComm world(2, "ab");
  const auto data = ascending_arrays(2, 100, 1);
  world.each([&](int rank) {
    ncclAllReduce(data[rank].data(), data[rank].data(), 50 + rank, ncclInt, ncclSum, world.comm(rank),
                  world.stream(rank));
  });
  for (const int rank : {0, 1}) EXPECT_TRUE(failed_with(world.outcome(rank), ncclInvalidUsage, "count 51"));
}

TEST_F(Hosts, RanksMustAgreeOnReproducibleSums) {
  const ncclUniqueId id = new_id();
  std::array<ncclComm_t, 2> comms{};
  ASSERT_OK(ncclGroupStart());
  for (const int rank : {0, 1}) {
    const ScopedSetting order("TUTTI_REPRODUCIBLE", std::to_string(rank));
    ASSERT_OK(ncclCommInitRank(&comms.at(rank), 2, id, rank));
  }
  EXPECT_TRUE(failed_with(ncclGroupEnd(), ncclInvalidUsage, "TUTTI_REPRODUCIBLE"));
}

}  // namespace
}  // namespace tutti::test
