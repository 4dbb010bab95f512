// Relays and their connections; the test stands in for the kernels. Built only for the host back end, whose
// "device" memory lets the GPUDirect path run on any provider.

#include <gmock/gmock.h>

#include "fabric/fabric_rank.hpp"
#include "support/faults.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

/// The parameters say whether the sender's and the receiver's data lie in device memory.
using Relays = ::testing::TestWithParam<std::tuple<bool, bool>>;

TEST_P(Relays, CarryPiecesWholeAndGiveRoomOnlyForCredits) {
  const auto [from_device, to_device] = GetParam();
  FabricRank sender(loopback_provider(), 0, {from_device});
  FabricRank receiver(loopback_provider(), 1, {to_device});
  connect(sender, receiver);
  ASSERT_EQ(receiver.client->connect_info().data_on_device, to_device);
  expect_pieces_to_cross(sender, receiver);
  sender.client->start_close();
  EXPECT_TRUE(sender.client->wait_until_closed({ofi::Clock::now() + 30s, [] { return false; }, {}}));
}

INSTANTIATE_TEST_SUITE_P(All, Relays, ::testing::Combine(::testing::Bool(), ::testing::Bool()));

/// The two ranks of one communicator.
struct Pair {
  explicit Pair(FabricRank::Options options = {})
      : sender(std::make_unique<FabricRank>(loopback_provider(), 0, options)),
        receiver(std::make_unique<FabricRank>(loopback_provider(), 1, options)) {
    connect(*sender, *receiver);
  }

  [[nodiscard]] bool receives(std::uint64_t piece) const {
    PieceHeader piece_header;
    return eventually([&] { return receiver->slot(piece).has_piece(piece_header); });
  }

  std::unique_ptr<FabricRank> sender;
  std::unique_ptr<FabricRank> receiver;
};

TEST(Connections, AStoppedPeerIsWaitedFor) {
  const Pair pair({.timeout = 100ms});
  pair.sender->peer_is_running = false;
  {
    const auto stopped = pair.receiver->thread->lock();
    pair.sender->slot(0).post({}, 8);
    std::this_thread::sleep_for(4s);  // a running peer would have failed by now
  }
  EXPECT_TRUE(pair.receives(0));
  EXPECT_EQ(pair.sender->failure(), "");
}

TEST(Connections, WritesThatAreStuckToARunningPeerFail) {
  const Pair pair({.timeout = 100ms});
  const auto deaf = pair.receiver->thread->lock();
  pair.sender->slot(0).post({}, 8);
  ASSERT_TRUE(eventually([&] { return !pair.sender->failure().empty(); }));
  EXPECT_THAT(pair.sender->failure(), AllOf(HasSubstr("no write has completed"),
                                            HasSubstr(loopback_provider().name() + " from rank 0 on lo"),
                                            HasSubstr("to rank 1 on lo"), HasSubstr("127.0.0.1:")));
}

TEST(Connections, StagingOutlivesItsCommunicatorUntilThePeerHasClosed) {
  const Pair other;
  Pair aborted;
  ASSERT_EQ(aborted.receiver->thread, other.receiver->thread);
  aborted.sender->slot(0).post({}, 8);
  ASSERT_TRUE(aborted.receives(0));

  const std::weak_ptr<std::byte> staging = aborted.receiver->staging_memory();
  {
    const auto stopped = aborted.sender->thread->lock();
    aborted.sender->slot(1).post({}, 8);
    aborted.receiver.reset();
    std::this_thread::sleep_for(300ms);
    EXPECT_FALSE(staging.expired());
  }
  EXPECT_TRUE(eventually([&] { return staging.expired(); }));
  aborted.sender->slot(2).post({}, 8);
  expect_pieces_to_cross(*other.sender, *other.receiver);
}

TEST(Connections, PiecesThatAStoppedPeerHasNotReadOutlastAnAbort) {
  const Pair other;
  const FabricRank::Options options{.timeout = 100ms};
  std::array pairs{Pair(options), Pair(options), Pair(options)};  // they send more than their socket holds
  for (const Pair& pair : pairs) {
    pair.sender->slot(0).post({}, 8);
    ASSERT_TRUE(pair.receives(0));
  }

  const std::size_t bytes = two_hosts().neighbour_layout().slots().fifo;
  {
    const auto stopped = other.receiver->thread->lock();
    for (Pair& pair : pairs) {
      for (std::uint64_t piece = 1; piece < kNetFifoDepth; ++piece) {
        std::fill_n(pair.sender->slot(piece).outbox(), bytes, std::byte{1});
        pair.sender->slot(piece).post({}, bytes);
      }
      pair.sender->client->progress();
      pair.sender.reset();
    }
    std::this_thread::sleep_for(500ms);
  }
  for (const Pair& pair : pairs) {
    for (std::uint64_t piece = 1; piece < kNetFifoDepth; ++piece) {
      ASSERT_TRUE(pair.receives(piece));
      const std::byte* inbox = pair.receiver->slot(piece).inbox();
      EXPECT_EQ(std::count(inbox, inbox + bytes, std::byte{1}), bytes) << "piece " << piece;
    }
  }
}

TEST(Connections, AFirstSendToADestroyedCommunicatorHarmsNoOther) {
  const Pair other;
  Pair destroyed;
  destroyed.receiver.reset();
  destroyed.sender->slot(0).post({}, 8);
  expect_pieces_to_cross(*other.sender, *other.receiver);

  const auto flushes = [&](bool has_left) {
    return destroyed.sender->client->flush(
        {ofi::Clock::now() + 100ms, [] { return false; }, [=](int) { return has_left; }});
  };
  EXPECT_FALSE(flushes(false));
  EXPECT_TRUE(flushes(true));
}

}  // namespace
}  // namespace tutti::test
