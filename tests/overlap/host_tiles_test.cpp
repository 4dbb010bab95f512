// Tiles that a host thread reports. example_test.cpp has a kernel do so.

#include "overlap/site.hpp"

namespace tutti::test {
namespace {

using HostTiles = DeviceTest;

constexpr tuttiOverlapConfig_t kTiled{tuttiGemmAllReduce, 100, 10, ncclInt, 4, 0, TUTTI_OVERLAP_TILES};

/// Reports tiles that straddle the chunks, from the last to the one at row `lowest`.
void report_tiles(Site& site, std::size_t lowest) {
  site.after = [&site, lowest](const tuttiRows_t& rows) {
    harness::synchronize(site.stream);
    for (std::size_t end = rows.count; end > lowest; end -= 20) {
      for (const std::size_t columns : {3, 7}) tuttiTileReady(rows.tiles, end - 20, 20, columns);
    }
    return ncclSuccess;
  };
}

TEST_F(HostTiles, MayComeInAnyOrderAndAcrossChunks) {
  Sites sites(2, kTiled);
  for (Site& site : sites.all) report_tiles(site, 0);
  sites.create();
  EXPECT_EQ(sites.all[0].stat(tuttiOverlapChunks), 4);
  for (int again = 0; again < 3; ++again) EXPECT_TRUE(sites.launch_right());
}

TEST_F(HostTiles, HoldBackAChunkUntilItIsWhole) {
  const ScopedSetting timeout("TUTTI_TIMEOUT", "2");
  Sites sites(1, kTiled);
  Site& site = sites.all[0];
  report_tiles(site, 0);
  sites.create();
  report_tiles(site, 20);
  static_cast<void>(site.launch());
  EXPECT_TRUE(failed_with(sites.team.outcome(0), ncclTimeout, "for rank 0"));
}

}  // namespace
}  // namespace tutti::test
