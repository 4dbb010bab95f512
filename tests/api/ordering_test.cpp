// Groups, streams and graphs: when calls start, and in what order.

#include "support/team.hpp"

namespace tutti::test {
namespace {

using ::testing::Each;

using Groups = DeviceTest;

TEST_F(Groups, OneThreadDrivesAllRanksOnAnyStreams) {
  const Team team(4);
  const std::vector<std::function<tuttiStream_t(int)>> choices{
      [&](int rank) { return team.stream(rank); }, [&](int) { return team.stream(0); },
      [](int) { return nullptr; }, [&](int rank) { return rank % 2 == 0 ? nullptr : team.stream(1); }};
  for (const auto& stream_of : choices) {
    const auto data = ascending_arrays(4, 50'000, 1);
    ASSERT_OK(ncclGroupStart());
    for (int rank = 0; rank < 4; ++rank) {
      ASSERT_OK(sum(data[rank], team.comm(rank), stream_of(rank)));
      ASSERT_OK(sum(data[rank], team.comm(rank), stream_of(rank)));
    }
    ASSERT_OK(ncclGroupEnd());
    for (int rank = 0; rank < 4; ++rank) {
      harness::synchronize(stream_of(rank));
      EXPECT_EQ(data[rank].read(), std::vector(50'000, 40));
    }
  }
}

TEST_F(Groups, OnlyTheOutermostEndStartsCalls) {
  const Team team(1);
  const Array<int> in(4, 1);
  const Array<int> out(4, 0);
  ASSERT_OK(ncclGroupStart());
  ASSERT_OK(ncclGroupStart());
  ASSERT_OK(ncclAllReduce(in.data(), out.data(), 4, ncclInt, ncclSum, team.comm(0), team.stream(0)));
  ASSERT_OK(ncclGroupEnd());
  ASSERT_OK(team.outcome(0));
  EXPECT_THAT(out.read(), Each(0));
  ASSERT_OK(ncclGroupEnd());
  ASSERT_OK(team.outcome(0));
  EXPECT_THAT(out.read(), Each(1));
  EXPECT_TRUE(failed_with(ncclGroupEnd(), ncclInvalidUsage, "no open group"));
}

TEST_F(Groups, ASimulationStartsNothingAndPricesTheCalls) {
  Team team(2);
  const Array<int> data(1 << 20, 1);
  const auto estimate = [&](std::size_t count, int calls, bool sends = false) {
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    EXPECT_OK(ncclGroupStart());
    for (int i = 0; i < calls; ++i) {
      EXPECT_OK(sends ? ncclSend(data.data(), count, ncclInt, 1, team.comm(0), team.stream(0))
                      : ncclAllReduce(data.data(), data.data(), count, ncclInt, ncclSum, team.comm(0),
                                      team.stream(0)));
    }
    EXPECT_OK(ncclGroupSimulateEnd(&info));
    return info.estimatedTime;
  };
  EXPECT_EQ(estimate(1, 0), 0);
  EXPECT_GT(estimate(1, 1), 0);
  EXPECT_FLOAT_EQ(estimate(1, 3), 3 * estimate(1, 1));
  EXPECT_GT(estimate(data.size(), 1), 2 * estimate(1, 1));
  EXPECT_GT(estimate(data.size(), 1, true), estimate(1, 1, true));

  ncclSimInfo_t blank{};
  ASSERT_OK(ncclGroupStart());
  EXPECT_TRUE(failed_with(ncclGroupSimulateEnd(&blank), ncclInvalidArgument, "INITIALIZER"));
  EXPECT_TRUE(team.run({{.count = 100, .ranks = 2}}));
}

TEST_F(Groups, AFailedCallStartsNothingAndSpoilsOnlyItsGroup) {
  Team team(2);
  const auto data = ascending_arrays(2, 4, 1);
  ASSERT_OK(ncclGroupStart());
  for (int rank = 0; rank < 2; ++rank) ASSERT_OK(sum(data[rank], team.comm(rank), team.stream(rank)));
  EXPECT_EQ(ncclBcast(data[0].data(), 4, ncclInt, 2, team.comm(0), team.stream(0)), ncclInvalidArgument);
  EXPECT_TRUE(failed_with(ncclGroupEnd(), ncclInvalidArgument, "ncclBcast: root 2"));
  ASSERT_OK(team.outcome(0));
  EXPECT_THAT(data[0].read(), Each(1));
  EXPECT_TRUE(team.run({{.count = 100, .ranks = 2}}));
}

TEST_F(Groups, MessagesOfTwoCommunicatorsRunSideBySideOnOneStream) {
  constexpr std::size_t kCount = 1'000'000;  // more than the pipes hold
  const ScopedSetting blocks("NCCL_MAX_CTAS", "4");
  const std::array<Team, 2> teams{Team(2), Team(2)};
  const auto sent = ascending_arrays(2, kCount, 1);
  const auto received = ascending_arrays(2, kCount, -5);
  teams[0].each([&](int rank) {
    tuttiStream_t stream = teams[0].stream(rank);
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(ncclSend(sent[rank].data(), kCount, ncclInt, 1 - rank, teams.at(rank).comm(rank), stream));
    EXPECT_OK(
        ncclRecv(received[rank].data(), kCount, ncclInt, 1 - rank, teams.at(1 - rank).comm(rank), stream));
    EXPECT_OK(ncclGroupEnd());
  });
  for (int rank = 0; rank < 2; ++rank) EXPECT_EQ(received[rank].read(), sent[1 - rank].read());
}

TEST_F(Groups, CommunicatorsThatEachFillTheDeviceTakeTurns) {
  constexpr std::size_t kCount = 2'000'000;
  const std::array<Team, 2> teams{Team(4), Team(4)};
  const auto data = ascending_arrays(4, kCount, 1);
  ASSERT_OK(ncclGroupStart());
  for (int rank = 0; rank < 4; ++rank) {
    for (const Team& team : teams) ASSERT_OK(sum(data[rank], team.comm(rank), teams[0].stream(0)));
  }
  ASSERT_OK(ncclGroupEnd());
  ASSERT_OK(teams[0].outcome(0));
  EXPECT_EQ(data[3].read(), std::vector(kCount, 40));
}

using Streams = DeviceTest;

TEST_F(Streams, TwoCommunicatorsFitASharedDeviceAtOnce) {
  constexpr std::size_t kCount = harness::kOnGpu ? 8 << 20 : 1 << 16;
  const std::array<Team, 2> teams{Team(4), Team(4)};
  const std::array data{ascending_arrays(4, kCount, 1), ascending_arrays(4, kCount, 2)};
  // Half of the ranks of each communicator start first, and hold their compute units until the others run.
  for (const int turn : {0, 1}) {
    for (int rank = 0; rank < 4; ++rank) {
      const int which = (rank + turn) % 2;
      ASSERT_OK(sum(data.at(which)[rank], teams.at(which).comm(rank), teams.at(which).stream(rank)));
    }
  }
  for (const Team& team : teams) {
    for (int rank = 0; rank < 4; ++rank) ASSERT_OK(team.outcome(rank));
  }
  EXPECT_TRUE(data[0][3].read() == std::vector(kCount, 10));
  EXPECT_TRUE(data[1][0].read() == std::vector(kCount, 14));
}

TEST_F(Streams, ThreadsMayAllUseTheNullStream) {
  const Team team(3);
  const auto data = ascending_arrays(3, 1000, 1);
  team.each([&](int rank) {
    for (int i = 0; i < 3; ++i) EXPECT_OK(sum(data[rank], team.comm(rank), nullptr));
  });
  EXPECT_THAT(data[2].read(), Each(54));
}

TEST_F(Streams, ACommunicatorsCallsKeepTheirOrderAcrossStreams) {
  const Team team(2);
  const std::array<harness::Stream, 2> others{harness::create_stream(), harness::create_stream()};
  const auto data = ascending_arrays(2, 200'000, 0);
  team.each([&](int rank) {
    const std::array<tuttiStream_t, 2> streams{others.at(rank).get(), team.stream(rank)};
    for (int i = 0; i < 10; ++i) EXPECT_OK(sum(data[rank], team.comm(rank), streams.at(i % 2)));
    EXPECT_OK(ncclGroupStart());
    for (tuttiStream_t stream : streams) EXPECT_OK(sum(data[rank], team.comm(rank), stream));
    EXPECT_OK(ncclGroupEnd());
  });
  EXPECT_EQ(data[0].read(), std::vector(200'000, 1 << 11));
}

class Graphs : public DeviceTest {
 protected:
  void SetUp() override {
    if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU back end";
    DeviceTest::SetUp();
  }
};

TEST_F(Graphs, AFirstCallCanBeCapturedAndReplaysMixWithEagerCalls) {
  constexpr int kRanks = 3;
  for (const char* variant : {"auto", "two-shot-packet", "two-shot-bulk", "ring"}) {
    const ScopedSetting algorithm("TUTTI_ALGO", variant);
    Team team(kRanks);
    const auto data = ascending_arrays(kRanks, 3001, 0);
    const auto shifted = ascending_arrays(kRanks, 3001, 0);
    std::vector<harness::Graph> graphs;
    for (int rank = 0; rank < kRanks; ++rank) {
      harness::begin_capture(team.stream(rank));
      ASSERT_OK(sum(data[rank], team.comm(rank), team.stream(rank)));
      const harness::Site site{team.comm(rank), rank, team.stream(rank),
                               reinterpret_cast<std::byte*>(data[rank].data()),
                               reinterpret_cast<std::byte*>(shifted[rank].data())};
      harness::Api{}.issue({Pattern::kSendRecv, 3001, ncclInt, ncclSum, 0, kRanks}, sizeof(int), site);
      graphs.push_back(harness::end_capture(team.stream(rank))());
    }

    for (int replay = 0; replay < 250; ++replay) {
      for (int rank = 0; rank < kRanks; ++rank) data[rank].write(std::vector(3001, replay + rank));
      team.each([&](int rank) { graphs[rank](team.stream(rank)); });
      ASSERT_EQ(shifted[replay % kRanks].read(), std::vector(3001, 3 * replay + 3)) << variant;
      if (replay % 5 != 0) continue;
      ASSERT_TRUE(team.run({{Pattern::kAllReduce, 100U * replay + 1, ncclInt, ncclSum, 0, kRanks}}));
    }
  }
}

TEST_F(Graphs, OneGraphCanHoldAllRanks) {
  const Team team(2);
  const auto data = ascending_arrays(2, 100, 1);
  harness::begin_capture(team.stream(0));
  ASSERT_OK(ncclGroupStart());
  for (int rank = 0; rank < 2; ++rank) ASSERT_OK(sum(data[rank], team.comm(rank), team.stream(0)));
  ASSERT_OK(ncclGroupEnd());
  const harness::Graph graph = harness::end_capture(team.stream(0))();
  for (int replay = 0; replay < 3; ++replay) graph(team.stream(0));
  ASSERT_OK(team.outcome(0));
  EXPECT_THAT(data[1].read(), Each(12));
}

}  // namespace
}  // namespace tutti::test
