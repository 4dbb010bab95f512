// User-buffer I/O: pieces that bypass net staging. The test stands in for the kernels of two ranks.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fabric/fabric_rank.hpp"

namespace tutti::test {
namespace {

class UserBufferIo : public ::testing::Test {
 protected:
  static constexpr std::uint32_t kPiece = 16 * kKiB;
  static constexpr std::uint64_t kCall = 7;

  /// One rank. Its output has three pieces, each filled with one letter.
  struct Rank : FabricRank {
    Rank(int number, std::string_view letters) : FabricRank(loopback_provider(), number, {}) {
      for (const char letter : letters) output.insert(output.end(), kPiece, static_cast<std::byte>(letter));
    }

    [[nodiscard]] std::string letters() const {
      std::string all;
      for (std::size_t at = 0; at < output.size(); at += kPiece) all += letter_at(&output[at]);
      return all;
    }

    std::vector<std::byte> output;
    std::uint64_t sent = 0;
  };

  void SetUp() override {
    const ofi::Provider provider = loopback_provider();
    if (const std::string_view name = provider.info->fabric_attr->prov_name; name != "tcp" && name != "net")
      GTEST_SKIP() << "needs libfabric's TCP with no layer on top, and has " << name;
    ASSERT_TRUE(provider.supports_user_buffer_io());
    rank0 = std::make_unique<Rank>(0, "abc");
    rank1 = std::make_unique<Rank>(1, "xyz");
    connect(*rank0, *rank1);
    for (Rank* rank : {rank0.get(), rank1.get()}) rank->client->expose_output(rank->output);
  }

  /// '?' unless the piece is all one letter.
  static char letter_at(const std::byte* piece) {
    return std::count(piece, piece + kPiece, *piece) == kPiece ? static_cast<char>(*piece) : '?';
  }

  /// Sends the middle piece of `from`'s output unstaged. Returns its inbox at `to`, or null after `timeout`.
  static const std::byte* send_user_buffer(Rank& from, Rank& to, std::uint64_t call, bool is_result,
                                           std::chrono::milliseconds timeout = std::chrono::seconds(30)) {
    const CollectiveSlot sending = from.slot(from.sent);
    const CollectiveSlot receiving = to.slot(from.sent++);
    EXPECT_TRUE(from.client->send_user_buffer(sending.outbox(), &from.output[kPiece], is_result));
    sending.post({.call = call}, kPiece);
    PieceHeader piece_header;
    for (const auto deadline = ofi::Clock::now() + timeout; ofi::Clock::now() < deadline;) {
      from.client->progress();
      to.client->progress();
      if (receiving.has_piece(piece_header) && !from.client->is_sending_user_buffer())
        return receiving.inbox();
    }
    return nullptr;
  }

  /// Rank 1's piece must arrive in rank 0's inbox and leave rank 0's output unchanged.
  void expect_only_in_inbox(std::uint64_t call, bool is_result) {
    const std::byte* inbox = send_user_buffer(*rank1, *rank0, call, is_result);
    ASSERT_NE(inbox, nullptr);
    EXPECT_FALSE(rank0->client->arrived_in_output(inbox));
    EXPECT_EQ(letter_at(inbox), 'y');
    EXPECT_EQ(rank0->letters(), "abc");
  }

  std::unique_ptr<Rank> rank0;
  std::unique_ptr<Rank> rank1;
};

TEST_F(UserBufferIo, AResultIsWrittenIntoTheOutputOfARankThatSentFromItsBuffer) {
  ASSERT_NE(send_user_buffer(*rank0, *rank1, kCall, false), nullptr);
  const std::byte* inbox = send_user_buffer(*rank1, *rank0, kCall, true);
  ASSERT_NE(inbox, nullptr);
  EXPECT_TRUE(rank0->client->arrived_in_output(inbox));
  EXPECT_EQ(rank0->letters(), "ayc");
  EXPECT_EQ(letter_at(inbox), '\0');
}

TEST_F(UserBufferIo, NothingElseIsWrittenIntoTheOutput) {
  expect_only_in_inbox(kCall, true);
  ASSERT_NE(send_user_buffer(*rank0, *rank1, kCall, false), nullptr);
  expect_only_in_inbox(kCall, false);
  expect_only_in_inbox(kCall + 1, true);
}

TEST_F(UserBufferIo, AFailedCallsOutputIsLeftAlone) {
  ASSERT_NE(send_user_buffer(*rank0, *rank1, kCall, false), nullptr);
  rank0->client->finish();  // with the output still exposed
  EXPECT_EQ(send_user_buffer(*rank1, *rank0, kCall, true, std::chrono::milliseconds(200)), nullptr);
  EXPECT_EQ(rank0->letters(), "abc");
  const auto lock = rank0->thread->lock();
  EXPECT_FALSE(rank0->thread->failure()) << "other communicators must go on";
}

TEST_F(UserBufferIo, AFailedCallsOutputIsLeftAloneByAPeerThatWasStopped) {
  ASSERT_NE(send_user_buffer(*rank0, *rank1, kCall, false), nullptr);
  {
    const auto stopped = rank1->thread->lock();
    rank0->client->finish();
  }
  EXPECT_EQ(send_user_buffer(*rank1, *rank0, kCall, true, std::chrono::milliseconds(200)), nullptr);
  EXPECT_EQ(rank0->letters(), "abc");
  EXPECT_THAT(rank0->failure(), ::testing::HasSubstr("the fabric has stopped"));
}

}  // namespace
}  // namespace tutti::test
