// What is special about jobs across hosts. TEST_HOSTS takes the other tests there too.

#include <link.h>

#include <csignal>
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
  if (has_loaded_libfabric()) GTEST_SKIP() << "needs a process of its own";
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

TEST_F(Hosts, WhatARankSentArrivesAlthoughItIsGoneAtOnce) {
  const Team team(2, "ab");
  const auto data = ascending_arrays(2, 50'000, 1);
  ASSERT_OK(ncclSend(data[0].data(), data[0].size(), ncclInt, 1, team.comm(0), team.stream(0)));
  ASSERT_OK(ncclCommDestroy(team.comm(0)));
  ASSERT_OK(ncclRecv(data[1].data(), data[1].size(), ncclInt, 0, team.comm(1), team.stream(1)));
  ASSERT_OK(team.outcome(1));
  EXPECT_THAT(data[1].read(), ::testing::Each(1));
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
