// GEMMs and their collectives.

#include <fmt/core.h>
#include <tutti/batch.h>

#include <map>
#include <set>
#include <thread>

#include "overlap/site.hpp"
#include "support/faults.hpp"

namespace tutti::test {
namespace {

constexpr std::array kOverlapKinds{tuttiGemmAllReduce, tuttiGemmReduceScatter, tuttiAllGatherGemm};

[[maybe_unused]] const bool queues_reserved =
    (harness::reserve_queues(16), true);  // each rank has several streams

using Overlaps = DeviceTest;

void start_and_wait(Site& site) {
  EXPECT_OK(site.start());
  EXPECT_OK(site.wait());
}

TEST_F(Overlaps, AreRightInAnyNumberOfChunksLaunchedWholeOrInHalves) {
  struct Case {
    int ranks;
    std::size_t rows;
    std::size_t columns;
    int chunks;
  };
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    for (const auto [ranks, rows, columns, chunks] : {Case{1, 10, 3, 2},
                                                      {2, 2, 1, 64},
                                                      {2, 700, 257, 1},
                                                      {2, 700, 257, 3},
                                                      {3, 33, 5, 64},
                                                      {3, 600, 64, 0}}) {
      SCOPED_TRACE(fmt::format("kind {}, {} ranks, {} rows, {} chunks", int{kind}, ranks, rows, chunks));
      Sites sites(ranks, {kind, rows, columns, ncclInt, chunks});
      sites.create();
      EXPECT_TRUE(sites.launch_right());
      EXPECT_TRUE(sites.get_it_right(start_and_wait));
    }
  }
}

TEST_F(Overlaps, WorkOnTheDefaultStreamAndWithoutAGemm) {
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    for (const bool bare : {false, true}) {
      Sites sites(2, {kind, 64, 100, ncclInt, 4});
      for (Site& site : sites.all) {
        site.stream = nullptr;
        if (bare) site.args.gemm = nullptr;
      }
      sites.create();
      EXPECT_EQ(sites.all[0].stat(tuttiOverlapChunks), bare ? 1 : 4);
      EXPECT_TRUE(sites.launch_right());
      EXPECT_TRUE(sites.get_it_right(start_and_wait));
    }
  }
}

TEST_F(Overlaps, AskOnlyForRowsThatTheyHaveRehearsed) {
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    Sites sites(2, {kind, 44, 8, ncclInt, 4});
    std::set<std::pair<std::size_t, std::size_t>> asked;
    std::size_t total = 0;
    sites.all[1].after = [&](const tuttiRows_t& rows) {
      asked.emplace(rows.first, rows.count);
      total += rows.count;
      return ncclSuccess;
    };
    sites.create();
    const auto rehearsed = std::exchange(asked, {});
    total = 0;
    EXPECT_TRUE(sites.launch_right());
    EXPECT_EQ(total, 44);
    EXPECT_GE(asked.size(), 4);
    EXPECT_THAT(asked, ::testing::IsSubsetOf(rehearsed));
  }
}

TEST_F(Overlaps, LeaveTheStreamFreeBetweenStartAndWait) {
  Sites sites(2, {tuttiGemmAllReduce, 64, 100, ncclInt, 2});
  sites.create();
  for (Site& site : sites.all) site.load(1);
  ASSERT_OK(sites.all[0].start());
  harness::synchronize(sites.all[0].stream);  // although the other rank has not begun
  ASSERT_OK(sites.all[1].start());
  sites.each([](Site& site) { EXPECT_OK(site.wait()); });
  EXPECT_TRUE(std::ranges::all_of(sites.all, &Site::is_right));
}

TEST_F(Overlaps, AreReplayedInGraphs) {
  const ScopedSetting graphs("TUTTI_BATCH", "graph");
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    Sites sites(2, {kind, 256, 300, ncclInt, 2, 0, TUTTI_OVERLAP_GRAPHS});
    sites.create();
    std::map<Site*, tuttiBatch_t> batches;
    for (int rank = 0; rank < 2; ++rank) {
      const auto body = [](void* const*, void* user, tuttiStream_t stream) {
        const Site& site = *static_cast<Site*>(user);
        return tuttiOverlapLaunch(site.overlap, &site.args, stream);
      };
      Site& site = sites.all[rank];
      ASSERT_OK(tuttiBatchCreate(&batches[&site], sites.team.comm(rank), body, &site, nullptr, 0));
      site.after = [](const tuttiRows_t&) { return ncclInternalError; };  // a replay asks for nothing
    }
    for (int replay = 0; replay < 3; ++replay) {
      EXPECT_TRUE(sites.get_it_right(
          [&](Site& site) { EXPECT_OK(tuttiBatchLaunch(batches.at(&site), site.stream)); }));
    }
    for (const auto& [site, batch] : batches) EXPECT_OK(tuttiBatchDestroy(batch));
  }
}

TEST_F(Overlaps, StaySerialOnAllRanksIfChunksAreSlowOnOne) {
  Sites sites(2, {tuttiGemmAllReduce, 4, 8, ncclInt});
  Site& slow = sites.all[1];
  slow.after = [&](const tuttiRows_t& rows) {
    const auto dawdle = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(25)); };
    if (rows.count < 4) harness::call_on_host(dawdle, nullptr, slow.stream);
    return ncclSuccess;
  };
  sites.create();
  for (const Site& site : sites.all) {
    EXPECT_EQ(site.stat(tuttiOverlapChunks), 1);
    EXPECT_GE(site.stat(tuttiOverlapOverlappedMicroseconds), 50'000);
    EXPECT_EQ(site.stat(tuttiOverlapSerialMicroseconds), slow.stat(tuttiOverlapSerialMicroseconds));
  }
  EXPECT_TRUE(sites.launch_right());
}

TEST_F(Overlaps, TurnAFailingGemmIntoAnErrorOnEveryRank) {
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    Sites sites(3, {kind, 60, 8, ncclInt, 2});
    sites.create();
    Site& failing = sites.all[1];
    failing.after = [calls = 0](const tuttiRows_t&) mutable {
      return ++calls < 2 ? ncclSuccess : ncclSystemError;
    };
    sites.each([&](Site& site) {
      const ncclResult_t result = site.launch();
      EXPECT_TRUE(&site == &failing ? result == ncclSystemError
                                    : result == ncclSuccess || result == ncclRemoteError);
    });
    for (const int rank : {0, 1, 2}) {
      EXPECT_TRUE(failed_with(await_failure(sites.team.comm(rank)),
                              rank == 1 ? ncclInvalidUsage : ncclRemoteError,
                              "a GEMM callback failed on rank 1"));
    }
    EXPECT_EQ(sites.all[0].launch(), ncclRemoteError);
  }
}

TEST_F(Overlaps, AreCreatedOnAllRanksOrOnNone) {
  Sites sites(2, {tuttiGemmAllReduce, 16, 8, ncclInt, 2});
  Site& odd = sites.all[1];
  const auto expect_refusal = [&](const std::string& phrase) {
    sites.each([&](Site& site) {
      EXPECT_NE(site.create(), ncclSuccess);
      EXPECT_EQ(site.overlap, nullptr);
      EXPECT_THAT(ncclGetLastError(nullptr), ::testing::HasSubstr(phrase));
    });
  };
  odd.config.chunks = 4;
  expect_refusal("ranks 0 and 1 differ in chunks");
  odd.config.chunks = 2;
  odd.after = [](const tuttiRows_t& rows) { return rows.count < 16 ? ncclSystemError : ncclSuccess; };
  expect_refusal("the GEMM failed");
  odd.after = sites.all[0].after;
  sites.create();
  EXPECT_TRUE(sites.launch_right());
}

TEST_F(Overlaps, NoticeThatOneRankStartsWhereAnotherLaunches) {
  Sites sites(2, {tuttiGemmAllReduce, 16, 8, ncclInt, 1});
  sites.create();
  sites.each([&](Site& site) {
    if (&site == &sites.all[0]) return static_cast<void>(site.launch());
    if (site.start() == ncclSuccess) static_cast<void>(site.wait());
  });
  EXPECT_TRUE(failed_with(sites.team.outcome(0), ncclInvalidUsage, "sum, blocks "));
}

TEST_F(Overlaps, RefuseBadConfigurations) {
  Sites sites(2, {tuttiGemmReduceScatter, 16, 8, ncclInt});
  Site& site = sites.all[0];
  const auto good = site.config;
  const std::vector<std::pair<const char*, tuttiOverlapConfig_t>> cases{
      {"rows is 15, not a positive multiple of 2", {good.kind, 15, 8, ncclInt}},
      {"rows is 0", {good.kind, 0, 8, ncclInt}},
      {"columns is 0", {good.kind, 16, 0, ncclInt}},
      {"more than any memory holds", {good.kind, std::size_t{1} << 40, 1 << 28, ncclInt}},
      {"datatype 12", {good.kind, 16, 8, ncclNumTypes}},
      {"chunks is 65", {good.kind, 16, 8, ncclInt, 65}},
      {"blocks is -1", {good.kind, 16, 8, ncclInt, 0, -1}},
      {"flags is 4", {good.kind, 16, 8, ncclInt, 0, 0, 4}},
      {"only for tuttiGemmAllReduce", {good.kind, 16, 8, ncclInt, 0, 0, TUTTI_OVERLAP_TILES}}};
  for (const auto& [phrase, config] : cases) {
    site.config = config;
    EXPECT_TRUE(failed_with(site.create(), ncclInvalidArgument, phrase));
  }
  site.config = good;
  site.args.shard = site.args.matrix;
  EXPECT_TRUE(failed_with(site.create(), ncclInvalidArgument, "matrix and shard overlap"));
  site.args.shard = nullptr;
  EXPECT_TRUE(failed_with(site.create(), ncclInvalidArgument, "shard is NULL"));
}

TEST_F(Overlaps, RefuseCallsOutOfTurn) {
  Sites sites(1, {tuttiGemmAllReduce, 16, 8, ncclInt, 2});
  sites.create();
  Site& site = sites.all[0];
  EXPECT_TRUE(failed_with(site.wait(), ncclInvalidUsage, "has not been started"));
  ASSERT_OK(site.start());
  EXPECT_TRUE(failed_with(site.launch(), ncclInvalidUsage, "not yet waited for"));
  ASSERT_OK(site.wait());
  ncclGroupStart();
  EXPECT_TRUE(failed_with(site.launch(), ncclInvalidUsage, "a group"));
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  harness::synchronize(site.stream);
  EXPECT_TRUE(sites.launch_right());

  site.args.gemm = nullptr;
  EXPECT_TRUE(failed_with(site.launch(), ncclInvalidArgument, "gemm and norm must be NULL just if"));
  ASSERT_OK(tuttiOverlapDestroy(site.overlap));
  EXPECT_TRUE(failed_with(site.launch(), ncclInvalidArgument, "has been destroyed"));
  site.overlap = nullptr;
}

}  // namespace
}  // namespace tutti::test
