// Direct I/O: pieces that bypass net staging. The test stands in for the kernels of two ranks.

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

  /// One rank. Its output has three pieces, each filled with one letter.
  struct Rank {
    Rank(const MachineModel& machine, int number, const ofi::Provider& provider, std::string_view letters)
        : staging(machine, number, {}),
          progress(machine, number, provider, staging, {},
                   {[](const Error& error) { ADD_FAILURE() << error.what(); }, [] { return false; },
                    [](std::size_t) {}}),
          ends(machine, number, staging) {
      for (const char letter : letters) output.insert(output.end(), kPiece, static_cast<std::byte>(letter));
      progress.expose_output(output);
    }

    [[nodiscard]] std::string letters() const {
      std::string all;
      for (std::size_t at = 0; at < output.size(); at += kPiece) all += letter_at(&output[at]);
      return all;
    }

    std::vector<std::byte> output;
    ofi::NetStaging staging;
    ofi::ProgressThread progress;
    FifoEnds ends;
    std::uint64_t sent = 0;
  };

  void SetUp() override {
    const ofi::Provider provider = ofi::find_providers({bootstrap::Address::loopback()}).at(0);
    if (const std::string_view name = provider.info->fabric_attr->prov_name; name != "tcp" && name != "net")
      GTEST_SKIP() << "needs libfabric's TCP with no layer on top, and has " << name;
    ASSERT_TRUE(provider.supports_direct_io());
    rank0 = std::make_unique<Rank>(machine, 0, provider, "abc");
    rank1 = std::make_unique<Rank>(machine, 1, provider, "xyz");
    const std::vector connect_infos{rank0->progress.connect_info(), rank1->progress.connect_info()};
    for (Rank* rank : {rank0.get(), rank1.get()}) rank->progress.start(connect_infos, {}, true);
  }

  /// '?' unless the piece is all one letter.
  static char letter_at(const std::byte* piece) {
    return std::count(piece, piece + kPiece, *piece) == kPiece ? static_cast<char>(*piece) : '?';
  }

  /// Sends the middle piece of `from`'s output direct. Returns its inbox at `to`, or null after `timeout`.
  const std::byte* send_direct(Rank& from, Rank& to, std::uint64_t call, bool is_result,
                               std::chrono::milliseconds timeout = std::chrono::seconds(30)) {
    const CollectiveStep sending(ctx, from.ends.device_comm, to.ends.device_comm.rank, from.sent);
    const CollectiveStep receiving(ctx, to.ends.device_comm, from.ends.device_comm.rank, from.sent++);
    EXPECT_TRUE(from.progress.send_direct(sending.outbox(), &from.output[kPiece], is_result));
    sending.post({.call = call}, kPiece);
    PieceHeader piece_header;
    for (const auto deadline = ofi::Clock::now() + timeout; ofi::Clock::now() < deadline;) {
      from.progress.step();
      to.progress.step();
      if (receiving.has_arrived(piece_header) && !from.progress.is_sending_direct()) return receiving.inbox();
    }
    return nullptr;
  }

  /// Rank 1's piece must arrive in rank 0's inbox and leave rank 0's output unchanged.
  void expect_only_in_inbox(std::uint64_t call, bool is_result) {
    const std::byte* inbox = send_direct(*rank1, *rank0, call, is_result);
    ASSERT_NE(inbox, nullptr);
    EXPECT_FALSE(rank0->progress.arrived_in_output(inbox));
    EXPECT_EQ(letter_at(inbox), 'y');
    EXPECT_EQ(rank0->letters(), "abc");
  }

  const MachineModel machine = two_hosts();
  HostContext ctx{{}, VectorUnit::kBaseline};
  std::unique_ptr<Rank> rank0;
  std::unique_ptr<Rank> rank1;
};

TEST_F(DirectIo, AResultIsWrittenIntoTheOutputOfARankThatSentDirect) {
  ASSERT_NE(send_direct(*rank0, *rank1, kCall, false), nullptr);
  const std::byte* inbox = send_direct(*rank1, *rank0, kCall, true);
  ASSERT_NE(inbox, nullptr);
  EXPECT_TRUE(rank0->progress.arrived_in_output(inbox));
  EXPECT_EQ(rank0->letters(), "ayc");
  EXPECT_EQ(letter_at(inbox), '\0');
}

TEST_F(DirectIo, NothingElseIsWrittenIntoTheOutput) {
  expect_only_in_inbox(kCall, true);
  ASSERT_NE(send_direct(*rank0, *rank1, kCall, false), nullptr);
  expect_only_in_inbox(kCall, false);
  expect_only_in_inbox(kCall + 1, true);
}

TEST_F(DirectIo, AFailedCallsOutputIsLeftAlone) {
  ASSERT_NE(send_direct(*rank0, *rank1, kCall, false), nullptr);
  rank0->progress.finish();  // with the output still exposed
  EXPECT_EQ(send_direct(*rank1, *rank0, kCall, true, std::chrono::milliseconds(200)), nullptr);
  EXPECT_EQ(rank0->letters(), "abc");
}

}  // namespace
}  // namespace tutti::test
