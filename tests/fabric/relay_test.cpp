// Two relays, with the test in the place of their kernels. Built for the host back end only, whose "device"
// memory lets the path for NICs that reach a GPU run on any provider.

#include "ofi/relay.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fabric/fifo_ends.hpp"

namespace tutti::test {
namespace {

ofi::Arena arena_of(const Machine& machine, int rank, bool device_memory) {
  ofi::Arena arena(machine, rank, {});
  if (device_memory) arena.add_device_memory(nullptr);
  return arena;
}

struct Side {
  Side(const Machine& machine, int rank, bool device_memory)
      : arena(arena_of(machine, rank, device_memory)),
        relay(machine, rank, ofi::find_providers({bootstrap::Address::loopback()}).at(0), arena, {}),
        pipes(machine, rank, arena) {}

  ofi::Arena arena;
  ofi::Relay relay;
  PipeEnds pipes;
};

/// Whether the sender's data lies in device memory, and the receiver's.
class Relays : public ::testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  Relays() {
    for (Side* side : {&sender, &receiver})
      side->relay.introduce({sender.relay.advert(), receiver.relay.advert()});
  }

  template <class Condition>
  bool step_until(Condition condition) {
    const auto deadline = ofi::Clock::now() + std::chrono::seconds(30);
    while (!condition() && ofi::Clock::now() < deadline) {
      sender.relay.step();
      receiver.relay.step();
    }
    return condition();
  }

  const Machine machine = two_hosts();
  HostContext ctx{{}, VectorUnit::kBaseline};
  Side sender{machine, 0, std::get<0>(GetParam())};
  Side receiver{machine, 1, std::get<1>(GetParam())};
};

TEST_P(Relays, CarryPiecesWholeAndGiveRoomOnlyForCredits) {
  ASSERT_EQ(receiver.relay.advert().data_apart, std::get<1>(GetParam()));
  const auto size_of = [&](std::uint64_t piece) { return machine.window().slots().pipe >> piece % 13; };
  for (std::uint64_t first = 0; first < 10 * std::uint64_t{kRelayDepth}; first += kRelayDepth) {
    for (std::uint64_t piece = first; piece < first + kRelayDepth; ++piece) {
      const CollectiveStep step(ctx, sender.pipes.endpoint, 1, piece);
      ASSERT_TRUE(step_until([&] { return step.has_room(); }));
      std::fill_n(step.outbox(), size_of(piece), static_cast<std::byte>(piece + 1));
      step.mark({piece, piece + 1, piece + 2}, size_of(piece));
    }
    for (std::uint64_t piece = first; piece < first + kRelayDepth; ++piece) {
      const CollectiveStep step(ctx, receiver.pipes.endpoint, 0, piece);
      Stamp stamp;
      ASSERT_TRUE(step_until([&] { return step.has_arrived(stamp); }));
      EXPECT_THAT(stamp, ::testing::FieldsAre(piece, piece + 1, piece + 2));
      EXPECT_EQ(std::count(step.inbox(), step.inbox() + size_of(piece), static_cast<std::byte>(piece + 1)),
                size_of(piece));
      EXPECT_FALSE(CollectiveStep(ctx, sender.pipes.endpoint, 1, piece + kRelayDepth).has_room());
      step.credit();
    }
  }
  sender.relay.take_leave();
  EXPECT_TRUE(step_until([&] { return sender.relay.has_left(); }));
}

INSTANTIATE_TEST_SUITE_P(All, Relays, ::testing::Combine(::testing::Bool(), ::testing::Bool()));

}  // namespace
}  // namespace tutti::test
