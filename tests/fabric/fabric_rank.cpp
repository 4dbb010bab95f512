#include "fabric/fabric_rank.hpp"

#include <gmock/gmock.h>

namespace tutti::test {

void expect_pieces_to_cross(FabricRank& sender, FabricRank& receiver) {
  const auto step_until = [&](auto condition) {
    const auto deadline = ofi::Clock::now() + std::chrono::seconds(30);
    while (!condition() && ofi::Clock::now() < deadline) {
      sender.client->progress();
      receiver.client->progress();
    }
    return condition();
  };
  const auto size_of = [](std::uint64_t piece) {
    return two_hosts().neighbour_layout().slots().fifo >> piece % 13;
  };
  for (std::uint64_t first = 0; first < 10 * std::uint64_t{kNetFifoDepth}; first += kNetFifoDepth) {
    for (std::uint64_t piece = first; piece < first + kNetFifoDepth; ++piece) {
      const CollectiveSlot slot = sender.slot(piece);
      ASSERT_TRUE(step_until([&] { return slot.has_room(); })) << sender.failure() << receiver.failure();
      std::fill_n(slot.outbox(), size_of(piece), static_cast<std::byte>(piece + 1));
      slot.post({piece, piece + 1, piece + 2}, size_of(piece));
    }
    for (std::uint64_t piece = first; piece < first + kNetFifoDepth; ++piece) {
      const CollectiveSlot slot = receiver.slot(piece);
      PieceHeader piece_header;
      ASSERT_TRUE(step_until([&] { return slot.has_piece(piece_header); }))
          << sender.failure() << receiver.failure();
      EXPECT_THAT(piece_header, ::testing::FieldsAre(piece, piece + 1, piece + 2));
      EXPECT_EQ(std::count(slot.inbox(), slot.inbox() + size_of(piece), static_cast<std::byte>(piece + 1)),
                size_of(piece));
      EXPECT_FALSE(sender.slot(piece + kNetFifoDepth).has_room());
      slot.credit();
    }
  }
  EXPECT_EQ(sender.failure() + receiver.failure(), "");
}

}  // namespace tutti::test
