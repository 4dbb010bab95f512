// Sends and receives.

#include <chrono>
#include <cstdint>
#include <numeric>
#include <random>
#include <thread>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::Each;

using Messages = DeviceTest;

TEST_F(Messages, ShiftAndUnevenAllToAll) {
  for (const char* staged : {"0", "1"}) {
    const ScopedSetting transport("NCCL_P2P_DISABLE", staged);
    for (const int ranks : {1, 2, 3, 8}) {
      std::vector<Scenario> scenarios;
      for (const std::size_t count : {0, 1, 5, 1'000, 70'001}) {
        scenarios.push_back(
            {{Pattern::kSendRecv, count * 9, ncclUint8, ncclSum, 0, ranks}, false, count % 2 == 1});
        for (const bool in_place : {false, true}) {
          scenarios.push_back(
              {{Pattern::kAllToAllv, count, ncclHalf, ncclSum, 0, ranks}, in_place, count == 5});
        }
      }
      EXPECT_TRUE(TestComm(ranks).run(scenarios));
    }
  }
}

TEST_F(Messages, AnyPatternInOneGroupCompletesInOrder) {
  struct P2pMessage {
    int from;
    int to;
    Array<int> sent;
    Array<int> received;
  };
  constexpr int kRanks = 4;
  const TestComm world(kRanks);
  std::mt19937 random(7);
  std::vector<P2pMessage> all_p2p;
  for (int i = 0; i < 300; ++i) {  // more than a launch's arguments hold
    const std::size_t size = i % 20 == 0 ? 100'000 : random() % 50;
    all_p2p.push_back(
        {static_cast<int>(random() % kRanks), static_cast<int>(random() % kRanks), {size, i}, {size, -1}});
  }

  world.each([&](int rank) {
    EXPECT_OK(ncclGroupStart());
    // Every rank lists all its receives first, which would deadlock if they ran in that order.
    for (const P2pMessage& p2p : all_p2p) {
      if (p2p.to != rank) continue;
      EXPECT_OK(ncclRecv(p2p.received.data(), p2p.received.size(), ncclInt, p2p.from, world.comm(rank),
                         world.stream(rank)));
    }
    for (const P2pMessage& p2p : all_p2p) {
      if (p2p.from != rank) continue;
      EXPECT_OK(
          ncclSend(p2p.sent.data(), p2p.sent.size(), ncclInt, p2p.to, world.comm(rank), world.stream(rank)));
    }
    EXPECT_OK(ncclGroupEnd());
  });
  for (const P2pMessage& p2p : all_p2p) ASSERT_EQ(p2p.received.read(), p2p.sent.read());
}

TEST_F(Messages, AGroupServesPeersInWhateverOrderTheyCome) {
  constexpr std::size_t kCount = 3'000'000;  // more than the FIFOs hold
  const TestComm world(3);
  const auto sent = ascending_arrays(3, kCount, 10);
  const auto received = ascending_arrays(3, kCount, -5);
  const auto send = [&](int from, int to) {
    EXPECT_OK(ncclSend(sent[from].data(), kCount, ncclInt, to, world.comm(from), world.stream(from)));
  };
  const auto receive = [&](int to, int from, int into) {
    EXPECT_OK(ncclRecv(received[into].data(), kCount, ncclInt, from, world.comm(to), world.stream(to)));
  };
  world.each([&](int rank) {
    if (rank == 0) {
      EXPECT_OK(ncclGroupStart());
      send(0, 1);
      send(0, 2);
      EXPECT_OK(ncclGroupEnd());
    } else if (rank == 1) {  // receives from rank 0 only after rank 2 has done so
      receive(1, 2, 0);
      receive(1, 0, 1);
    } else {
      receive(2, 0, 2);
      send(2, 1);
    }
  });
  EXPECT_EQ(received[0].read(), sent[2].read());
  EXPECT_EQ(received[1].read(), sent[0].read());
  EXPECT_EQ(received[2].read(), sent[0].read());
}

/// Why the ungrouped launches of rank 1 pile up: its stream is blocked, or rank 0 is late.
enum class Lag : std::uint8_t { kNone, kSlowStream, kLatePeer };

void host_delay(void* /*unused*/) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }

/// Rank 1 receives all messages before it sends any, so rank 0's group deadlocks if it waits for its receives
/// before it starts its sends.
void echo_a_large_group(Lag lag) {
  constexpr int kMessages = 200;
  const TestComm world(2);
  std::vector<int> numbers(kMessages);
  std::iota(numbers.begin(), numbers.end(), 1);
  const Array<int> sent(numbers);
  const auto received = ascending_arrays(2, kMessages, -5);
  const auto receive_then_send = [&](int rank, const Array<int>& from) {
    const int peer = 1 - rank;
    for (int i = 0; i < kMessages; ++i)
      EXPECT_OK(ncclRecv(received[rank].data() + i, 1, ncclInt, peer, world.comm(rank), world.stream(rank)));
    for (int i = 0; i < kMessages; ++i)
      EXPECT_OK(ncclSend(from.data() + i, 1, ncclInt, peer, world.comm(rank), world.stream(rank)));
  };
  // Use the stream before the threads start: two streams must not have their first use at the
  // same time (see backend::lock_submission()).
  if (lag == Lag::kSlowStream) harness::call_on_host(host_delay, nullptr, world.stream(1));
  world.each([&](int rank) {
    if (rank == 1) return receive_then_send(1, received[1]);
    if (lag == Lag::kLatePeer) host_delay(nullptr);
    EXPECT_OK(ncclGroupStart());
    receive_then_send(0, sent);
    EXPECT_OK(ncclGroupEnd());
  });
  EXPECT_EQ(received[0].read(), numbers);
}

TEST_F(Messages, ALargeGroupServesAPeerThatGroupsNothing) { echo_a_large_group(Lag::kNone); }
TEST_F(Messages, ALargeGroupServesAPeerWhoseStreamIsBehind) { echo_a_large_group(Lag::kSlowStream); }
TEST_F(Messages, ALargeGroupMayComeLate) { echo_a_large_group(Lag::kLatePeer); }

TEST_F(Messages, ASwapInPlaceMayExceedItsFifos) {
  constexpr std::size_t kCount = 3'000'001;
  const TestComm world(2);
  const auto data = ascending_arrays(2, kCount, 10);
  world.each([&](int rank) {
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(ncclRecv(data[rank].data(), kCount, ncclInt, 1 - rank, world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclSend(data[rank].data(), kCount, ncclInt, 1 - rank, world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclGroupEnd());
  });
  EXPECT_TRUE(data[0].read() == std::vector(kCount, 11));
  EXPECT_TRUE(data[1].read() == std::vector(kCount, 10));
}

TEST_F(Messages, AMessageWaitsInItsFifoDuringARing) {
  const ScopedSetting algorithm("TUTTI_ALGO", "ring");
  const TestComm world(2);
  const auto message = ascending_arrays(2, 4, 7);
  const auto data = ascending_arrays(2, 1000, 1);
  world.each([&](int rank) {
    if (rank == 0) {
      EXPECT_OK(ncclSend(message[0].data(), 4, ncclInt, 1, world.comm(0), world.stream(0)));
    }
    EXPECT_OK(ncclAllReduce(data[rank].data(), data[rank].data(), 1000, ncclInt, ncclSum, world.comm(rank),
                            world.stream(rank)));
    if (rank == 1) {
      EXPECT_OK(ncclRecv(message[1].data(), 4, ncclInt, 0, world.comm(1), world.stream(1)));
    }
  });
  EXPECT_THAT(message[1].read(), Each(7));
  EXPECT_THAT(data[1].read(), Each(3));
}

TEST_F(Messages, ASendToOneselfNeedsItsReceive) {
  TestComm world(1);
  const Array<int> data(8, 1);
  EXPECT_TRUE(failed_with(ncclSend(data.data(), 4, ncclInt, 0, world.comm(0), world.stream(0)),
                          ncclInvalidUsage, "one group"));
  ASSERT_OK(ncclGroupStart());
  ASSERT_OK(ncclSend(data.data(), 4, ncclInt, 0, world.comm(0), world.stream(0)));
  ASSERT_OK(ncclRecv(data.data() + 4, 3, ncclInt, 0, world.comm(0), world.stream(0)));
  EXPECT_TRUE(failed_with(ncclGroupEnd(), ncclInvalidUsage, "16 bytes but receives 12"));
  EXPECT_TRUE(world.run({{Pattern::kSendRecv, 10}}));
}

}  // namespace
}  // namespace tutti::test
