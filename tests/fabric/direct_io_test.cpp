// Pieces that go past the arena, with the test in the place of two ranks' kernels.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fabric/fifo_ends.hpp"
#include "ofi/progress_thread.hpp"

namespace tutti::test {
namespace {

class DirectIo : public ::testing::Test {
 protected:
  static constexpr std::uint32_t kPiece = 16 * kKiB;
  static constexpr std::uint64_t kCall = 7;

  /// Its output has three pieces, each full of one letter.
  struct Rank {
    Rank(const MachineModel& machine, int number, const ofi::Provider& provider, std::string_view letters)
        : staging(machine, number, {}),
          driver(machine, number, provider, staging, {},
                 {[](const Error& error) { ADD_FAILURE() << error.what(); }, [] { return false; },
                  [](std::size_t) {}}),
          fifo_states(machine, number, staging) {
      for (const char letter : letters) output.insert(output.end(), kPiece, static_cast<std::byte>(letter));
      driver.expose_output(output);
    }

    [[nodiscard]] std::string letters() const {
      std::string all;
      for (std::size_t at = 0; at < output.size(); at += kPiece) all += letter_at(&output[at]);
      return all;
    }

    std::vector<std::byte> output;
    ofi::NetStaging staging;
    ofi::ProgressThread driver;
    FifoEnds fifo_states;
    std::uint64_t sent = 0;
  };

  void SetUp() override {
    const ofi::Provider provider = ofi::find_providers({bootstrap::Address::loopback()}).at(0);
    if (const std::string_view name = provider.info->fabric_attr->prov_name; name != "tcp" && name != "net")
      GTEST_SKIP() << "needs libfabric's TCP with no layer on top, and has " << name;
    ASSERT_TRUE(provider.reaches_any_memory());
    host = std::make_unique<Rank>(machine, 0, provider, "abc");
    guest = std::make_unique<Rank>(machine, 1, provider, "xyz");
    const std::vector connect_infos{host->driver.connect_info(), guest->driver.connect_info()};
    for (Rank* rank : {host.get(), guest.get()}) rank->driver.start(connect_infos, {}, true);
  }

  /// '?' unless the piece is all one letter.
  static char letter_at(const std::byte* piece) {
    return std::count(piece, piece + kPiece, *piece) == kPiece ? static_cast<char>(*piece) : '?';
  }

  /// Lends the middle of its output. Returns the inbox in which that arrives, or none.
  const std::byte* send_direct(Rank& from, Rank& to, std::uint64_t call, bool is_result,
                               std::chrono::milliseconds patience = std::chrono::seconds(30)) {
    const CollectiveStep sending(ctx, from.fifo_states.endpoint, to.fifo_states.endpoint.rank, from.sent);
    const CollectiveStep receiving(ctx, to.fifo_states.endpoint, from.fifo_states.endpoint.rank, from.sent++);
    EXPECT_TRUE(from.driver.send_direct(sending.outbox(), &from.output[kPiece], is_result));
    sending.post({.call = call}, kPiece);
    PieceHeader piece_header;
    for (const auto deadline = ofi::Clock::now() + patience; ofi::Clock::now() < deadline;) {
      from.driver.step();
      to.driver.step();
      if (receiving.has_arrived(piece_header) && !from.driver.is_sending_direct()) return receiving.inbox();
    }
    return nullptr;
  }

  /// The guest's piece goes to the host's inbox, and nowhere else.
  void expect_no_landing(std::uint64_t call, bool is_result) {
    const std::byte* inbox = send_direct(*guest, *host, call, is_result);
    ASSERT_NE(inbox, nullptr);
    EXPECT_FALSE(host->driver.arrived_in_output(inbox));
    EXPECT_EQ(letter_at(inbox), 'y');
    EXPECT_EQ(host->letters(), "abc");
  }

  const MachineModel machine = two_hosts();
  HostContext ctx{{}, VectorUnit::kBaseline};
  std::unique_ptr<Rank> host;
  std::unique_ptr<Rank> guest;
};

TEST_F(DirectIo, AResultLandsInTheOutputOfARankThatHasLent) {
  ASSERT_NE(send_direct(*host, *guest, kCall, false), nullptr);
  const std::byte* inbox = send_direct(*guest, *host, kCall, true);
  ASSERT_NE(inbox, nullptr);
  EXPECT_TRUE(host->driver.arrived_in_output(inbox));
  EXPECT_EQ(host->letters(), "ayc");
  EXPECT_EQ(letter_at(inbox), '\0');
}

TEST_F(DirectIo, NothingElseLands) {
  expect_no_landing(kCall, true);
  ASSERT_NE(send_direct(*host, *guest, kCall, false), nullptr);
  expect_no_landing(kCall, false);
  expect_no_landing(kCall + 1, true);
}

TEST_F(DirectIo, AFailedCallsOutputIsLeftAlone) {
  ASSERT_NE(send_direct(*host, *guest, kCall, false), nullptr);
  host->driver.finish();  // with the output still open
  EXPECT_EQ(send_direct(*guest, *host, kCall, true, std::chrono::milliseconds(200)), nullptr);
  EXPECT_EQ(host->letters(), "abc");
}

}  // namespace
}  // namespace tutti::test
