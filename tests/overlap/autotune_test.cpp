// The schedules that autotuning chooses, from fake timings.

#include "overlap/autotune.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/math.hpp"

namespace tutti::test {
namespace {

/// Times are in microseconds, for 1024 rows and 32 channels.
struct FakeTimings {
  double gemm = 100;
  double exchange = 100;
  double per_chunk = 1;
  std::uint32_t saturating_blocks = 4;  ///< with fewer, the exchange is slower
  double fusion_gain = 8;

  [[nodiscard]] double time(const OverlapSchedule& schedule, bool with_gemm) const {
    const double blocks = schedule.blocks != 0 ? schedule.blocks : 32;
    const double moving =
        exchange * std::max(saturating_blocks / blocks, 1.0) - (schedule.norm_in_kernel ? fusion_gain : 0);
    if (!with_gemm) return moving;
    const auto chunks = static_cast<double>(ceil_div(std::size_t{1024}, schedule.chunk_rows));
    return std::max(gemm, moving) + std::min(gemm, moving) / chunks + per_chunk * chunks;
  }

  [[nodiscard]] TunedSchedules tuned(std::uint32_t chunks = 0, std::uint32_t blocks = 0) const {
    const OverlapOptions options{
        .shape = {.rows = 1024}, .chunks = chunks, .blocks = blocks, .has_gemm = true, .has_norm = true};
    return choose_schedules(options, 32, [&](std::span<const OverlapSchedule> schedules, bool with_gemm) {
      std::vector<double> times;
      for (const OverlapSchedule& schedule : schedules) times.push_back(time(schedule, with_gemm));
      return times;
    });
  }
};

TEST(Autotuning, TakesTheBestNumberOfChunks) {
  EXPECT_EQ(FakeTimings{}.tuned().for_launch, (OverlapSchedule{128, 4}));
  EXPECT_EQ(FakeTimings{.per_chunk = 8}.tuned().for_launch, (OverlapSchedule{256, 4}));
}

TEST(Autotuning, KeepsTheSerialOrderUnlessOverlapClearlyWins) {
  const TunedSchedules tuned = FakeTimings{.gemm = 20}.tuned();
  EXPECT_LT(tuned.overlapped, tuned.serial);
  EXPECT_EQ(tuned.for_launch, (OverlapSchedule{1024, 0, true}));
  EXPECT_EQ(tuned.for_start, (OverlapSchedule{1024, 4}));
}

TEST(Autotuning, LeavesAtLeastHalfOfTheChannels) {
  EXPECT_EQ(FakeTimings{.saturating_blocks = 32}.tuned().for_start.blocks, 16);
}

TEST(Autotuning, DropsAFusionThatLoses) {
  EXPECT_FALSE(FakeTimings{.fusion_gain = -1}.tuned(1).for_launch.norm_in_kernel);
}

TEST(Autotuning, HonoursFixedChunksAndBlocks) {
  EXPECT_EQ(FakeTimings{.per_chunk = 1000}.tuned(3, 7).for_launch, (OverlapSchedule{384, 7}));
  EXPECT_EQ(FakeTimings{}.tuned(1).for_launch, (OverlapSchedule{1024, 0, true}));
  EXPECT_EQ(FakeTimings{}.tuned(2, 1000).for_launch.blocks, 32);
}

}  // namespace
}  // namespace tutti::test
