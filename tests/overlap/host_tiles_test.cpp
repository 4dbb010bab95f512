// Tiles that a host thread reports. example_test.cpp has a kernel do so.

#include "overlap/overlap_runner.hpp"

namespace tutti::test {
namespace {

using HostTiles = DeviceTest;

constexpr tuttiOverlapConfig_t kTiled{tuttiGemmAllReduce, 100, 10, ncclInt, 4, 0, TUTTI_OVERLAP_TILES};

/// Reports tiles that straddle the chunks, from the last to the one at row `lowest`.
void report_tiles(OverlapRunner& runner, std::size_t lowest) {
  runner.after = [&runner, lowest](const tuttiRows_t& rows) {
    harness::synchronize(runner.stream);
    for (std::size_t end = rows.count; end > lowest; end -= 20) {
      for (const std::size_t columns : {3, 7}) tuttiTileReady(rows.tiles, end - 20, 20, columns);
    }
    return ncclSuccess;
  };
}

TEST_F(HostTiles, MayComeInAnyOrderAndAcrossChunks) {
  OverlapRunners runners(2, kTiled);
  for (OverlapRunner& runner : runners.all) report_tiles(runner, 0);
  runners.create();
  EXPECT_EQ(runners.all[0].stat(tuttiOverlapChunks), 4);
  for (int again = 0; again < 3; ++again) EXPECT_TRUE(runners.launch_is_right());
}

TEST_F(HostTiles, HoldBackAChunkUntilItIsWhole) {
  const ScopedSetting timeout("TUTTI_TIMEOUT", "2");
  OverlapRunners runners(1, kTiled);
  OverlapRunner& runner = runners.all[0];
  report_tiles(runner, 0);
  runners.create();
  report_tiles(runner, 20);
  static_cast<void>(runner.launch());
  EXPECT_TRUE(failed_with(runners.world.outcome(0), ncclTimeout, "for rank 0"));
}

}  // namespace
}  // namespace tutti::test
