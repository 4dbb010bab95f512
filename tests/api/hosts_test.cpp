// What is special about jobs across hosts. TEST_HOSTS takes the other tests there too.

#include <link.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <unordered_map>

#include "support/team.hpp"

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
  const auto is_it = [](dl_phdr_info* object, std::size_t, void*) {
    return std::string_view(object->dlpi_name).find("libfabric") != std::string_view::npos ? 1 : 0;
  };
  return dl_iterate_phdr(is_it, nullptr) != 0;
}

TEST_F(Hosts, LibfabricIsLoadedOnlyAcrossHostsAndLeavesTheSignalHandlers) {
  if (has_loaded_libfabric() && ::testing::UnitTest::GetInstance()->test_to_run_count() > 1)
    GTEST_SKIP() << "needs a process of its own";
  EXPECT_TRUE(Team(2, "aa").run({{.count = 10, .ranks = 2}}));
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
  EXPECT_TRUE(Team(2, "ab").run({{.count = 10, .ranks = 2}}));
  EXPECT_TRUE(has_loaded_libfabric());
  EXPECT_EQ(handlers(), before);
}

TEST_F(Hosts, RanksConnectOnlyWhenAndWhereTheyMust) {
  Team team(8, "abcdefgh");
  EXPECT_THAT(dumped(team.comm(6), "transport"), HasSubstr(" on "));
  EXPECT_EQ(dumped(team.comm(6), "hosts"), "8");
  EXPECT_EQ(dumped(team.comm(6), "connections"), "0");
  ASSERT_TRUE(team.run({{.count = 10, .ranks = 8}}));
  EXPECT_EQ(dumped(team.comm(6), "connections"), "1");  // its parent
  ASSERT_TRUE(team.run({{.count = 1'000'000, .ranks = 8}}));
  EXPECT_EQ(dumped(team.comm(6), "connections"), "3");
  ASSERT_TRUE(team.run({{.pattern = Pattern::kAllToAll, .count = 10, .ranks = 8}}));
  EXPECT_EQ(dumped(team.comm(6), "connections"), "7");
}

TEST_F(Hosts, MemStatsCountTheWindowAndTheArena) {
  const ScopedSetting debug("NCCL_DEBUG", "INFO");
  std::unique_ptr<Team> team;
  const std::string log = output_of([&] { team = std::make_unique<Team>(2, "ab"); });
  const std::uint64_t window = std::stoull(log.substr(log.find("window of ") + 10)) * 1024;
  std::uint64_t reported = 0;
  ASSERT_OK(ncclCommMemStats(team->comm(0), ncclStatGpuMemSuspend, &reported));
  EXPECT_GT(reported, 2 * window) << "the arena has twice as many slots, each way";
}

TEST_F(Hosts, SignalsCrossInAnyNumber) {
  constexpr int kSignals = 2000;  // more than the proxy's mailbox holds
  const Team team(2, "ab");
  team.each([&](int rank) {
    for (int i = 0; i < kSignals; ++i)
      EXPECT_OK(ncclSignal(1 - rank, 0, 0, 0, team.comm(rank), team.stream(rank)));
    ncclWaitSignalDesc_t wanted{kSignals, 1 - rank, 0, 0};
    EXPECT_OK(ncclWaitSignal(1, &wanted, team.comm(rank), team.stream(rank)));
  });
  for (const int rank : {0, 1}) EXPECT_OK(team.outcome(rank));
}

TEST_F(Hosts, OverTcpOnlyLargePiecesTakeASocketEachWay) {
  Team team(2, "ab");
  const std::string transport = dumped(team.comm(0), "transport");
  ASSERT_THAT(transport, ::testing::HasSubstr(" on "));
  if (transport.find("net on") == std::string::npos && transport.find("tcp on") == std::string::npos)
    GTEST_SKIP() << "needs TCP with no layer on top";
  const auto sockets_after = [&](std::size_t count) {
    EXPECT_TRUE(team.run({{.count = count, .ranks = 2}}));
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [](const auto& entry) { return entry.is_socket(); });
  };
  const auto few = sockets_after(10);
  EXPECT_LE(sockets_after(1000), few);
  EXPECT_GT(sockets_after(1'000'000), few);
}

TEST_F(Hosts, WhatARankSentArrivesAlthoughItIsGoneAtOnce) {
  for (const int from : {0, 1}) {
    const int to = 1 - from;
    const Team team(2, "ab");
    const auto data = ascending_arrays(2, 50'000, 1);
    ASSERT_OK(
        ncclSend(data[from].data(), data[from].size(), ncclInt, to, team.comm(from), team.stream(from)));
    ASSERT_OK(ncclCommDestroy(team.comm(from)));
    ASSERT_OK(ncclRecv(data[to].data(), data[to].size(), ncclInt, from, team.comm(to), team.stream(to)));
    ASSERT_OK(team.outcome(to));
    EXPECT_THAT(data[to].read(), ::testing::Each(from + 1));
  }
}

TEST_F(Hosts, APieceOfAnotherCallIsAnError) {
  const Team team(2, "ab");
  const auto data = ascending_arrays(2, 100, 1);
  team.each([&](int rank) {
    ncclAllReduce(data[rank].data(), data[rank].data(), 50 + rank, ncclInt, ncclSum, team.comm(rank),
                  team.stream(rank));
  });
  for (const int rank : {0, 1}) EXPECT_TRUE(failed_with(team.outcome(rank), ncclInvalidUsage, "count 51"));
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
