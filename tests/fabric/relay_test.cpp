// Two relays; the test stands in for their kernels. Built only for the host back end, whose "device" memory
// lets the GPUDirect path run on any provider.

#include "ofi/relay.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fabric/fifo_ends.hpp"

namespace tutti::test {
namespace {

ofi::NetStaging staging_of(const MachineModel& machine, int rank, bool device_memory) {
  ofi::NetStaging staging(machine, rank, {});
  if (device_memory) staging.add_device_memory(nullptr);
  return staging;
}

struct Side {
  Side(const MachineModel& machine, int rank, bool device_memory)
      : staging(staging_of(machine, rank, device_memory)),
        relay(machine, rank, ofi::find_providers({bootstrap::Address::loopback()}).at(0), staging, {}),
        ends(machine, rank, staging) {}

  ofi::NetStaging staging;
  ofi::Relay relay;
  FifoEnds ends;
};

/// The parameters say whether the sender's and the receiver's data lie in device memory.
class Relays : public ::testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  Relays() {
    for (Side* side : {&sender, &receiver})
      side->relay.set_peers({sender.relay.connect_info(), receiver.relay.connect_info()});
  }

  template <class Condition>
  bool step_until(Condition condition) {
    const auto deadline = ofi::Clock::now() + std::chrono::seconds(30);
    while (!condition() && ofi::Clock::now() < deadline) {
      sender.relay.progress();
      receiver.relay.progress();
    }
    return condition();
  }

  const MachineModel machine = two_hosts();
  HostContext ctx{{}, VectorUnit::kBaseline};
  Side sender{machine, 0, std::get<0>(GetParam())};
  Side receiver{machine, 1, std::get<1>(GetParam())};
};

TEST_P(Relays, CarryPiecesWholeAndGiveRoomOnlyForCredits) {
  ASSERT_EQ(receiver.relay.connect_info().data_on_device, std::get<1>(GetParam()));
  const auto size_of = [&](std::uint64_t piece) {
    return machine.neighbour_layout().slots().fifo >> piece % 13;
  };
  for (std::uint64_t first = 0; first < 10 * std::uint64_t{kNetFifoDepth}; first += kNetFifoDepth) {
    for (std::uint64_t piece = first; piece < first + kNetFifoDepth; ++piece) {
      const CollectiveSlot fifo_slot(ctx, sender.ends.device_comm, 1, piece);
      ASSERT_TRUE(step_until([&] { return fifo_slot.has_room(); }));
      std::fill_n(fifo_slot.outbox(), size_of(piece), static_cast<std::byte>(piece + 1));
      fifo_slot.post({piece, piece + 1, piece + 2}, size_of(piece));
    }
    for (std::uint64_t piece = first; piece < first + kNetFifoDepth; ++piece) {
      const CollectiveSlot fifo_slot(ctx, receiver.ends.device_comm, 0, piece);
      PieceHeader piece_header;
      ASSERT_TRUE(step_until([&] { return fifo_slot.has_piece(piece_header); }));
      EXPECT_THAT(piece_header, ::testing::FieldsAre(piece, piece + 1, piece + 2));
      EXPECT_EQ(std::count(fifo_slot.inbox(), fifo_slot.inbox() + size_of(piece),
                           static_cast<std::byte>(piece + 1)),
                size_of(piece));
      EXPECT_FALSE(CollectiveSlot(ctx, sender.ends.device_comm, 1, piece + kNetFifoDepth).has_room());
      fifo_slot.credit();
    }
  }
  sender.relay.start_close();
  EXPECT_TRUE(step_until([&] { return sender.relay.is_closed(); }));
}

INSTANTIATE_TEST_SUITE_P(All, Relays, ::testing::Combine(::testing::Bool(), ::testing::Bool()));

}  // namespace
}  // namespace tutti::test
