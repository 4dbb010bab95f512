// The guards of the tests' own buffers must see a stray write.

#include <gtest/gtest-spi.h>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

/// Does a broadcast by hand, and then copies a byte of the root's guard to `distance` past the last output.
::testing::AssertionResult verdict_after_stray_write(std::size_t count, int ranks, std::size_t distance) {
  Trial trial({.call = {.pattern = Pattern::kBroadcast, .count = count, .ranks = ranks}, .in_place = true});
  const std::size_t bytes = count * trial.numbers().size();
  for (int rank = 1; rank < ranks; ++rank) {
    std::copy_n(&trial.rank(0).allocation[trial.rank(0).in], bytes,
                &trial.rank(rank).allocation[trial.rank(rank).out]);
  }
  EXPECT_TRUE(trial.verdict());
  Trial::Rank& last = trial.rank(ranks - 1);
  last.allocation.at(last.out + bytes + distance) = trial.rank(0).allocation.back();
  return trial.verdict();
}

TEST(Guards, OfATrialReachPastTheLastRanksPiece) {
  using ::testing::HasSubstr;
  EXPECT_THAT(verdict_after_stray_write(1, 8, 8 * 128 - 1).message(), HasSubstr("outside its output"));
  EXPECT_THAT(verdict_after_stray_write(100'000, 4, 128 * 1024 - 1).message(),
              HasSubstr("outside its output"));
}

using DeviceGuards = DeviceTest;

TEST_F(DeviceGuards, OfAnArrayAreCheckedWhenItIsRead) {
  const Array<std::byte> array(100'000, std::byte{1});
  EXPECT_EQ(array.read().back(), std::byte{1});
  harness::copy(array.data() + array.size() + 72'000, array.data(), 1, nullptr);
  EXPECT_NONFATAL_FAILURE(static_cast<void>(array.read()), "past the end");
}

}  // namespace
}  // namespace tutti::test
