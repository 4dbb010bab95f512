// Overlap of a GEMM with its collective (tutti/overlap.h).

#include <fmt/core.h>
#include <tutti/batch.h>

#include <map>
#include <set>
#include <thread>

#include "overlap/overlap_runner.hpp"
#include "support/faults.hpp"

namespace tutti::test {
namespace {

constexpr std::array kOverlapKinds{tuttiGemmAllReduce, tuttiGemmReduceScatter, tuttiAllGatherGemm};

[[maybe_unused]] const bool queues_reserved =
    (harness::reserve_queues(16), true);  // each rank has several streams

using Overlaps = DeviceTest;

void start_and_wait(OverlapRunner& runner) {
  EXPECT_OK(runner.start());
  EXPECT_OK(runner.wait());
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
      OverlapRunners runners(ranks, {kind, rows, columns, ncclInt, chunks});
      runners.create();
      EXPECT_TRUE(runners.launch_is_right());
      EXPECT_TRUE(runners.is_right_after(start_and_wait));
    }
  }
}

TEST_F(Overlaps, WorkOnTheDefaultStreamAndWithoutAGemm) {
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    for (const bool bare : {false, true}) {
      OverlapRunners runners(2, {kind, 64, 100, ncclInt, 4});
      for (OverlapRunner& runner : runners.all) {
        runner.stream = nullptr;
        if (bare) runner.args.gemm = nullptr;
      }
      runners.create();
      EXPECT_EQ(runners.all[0].stat(tuttiOverlapChunks), bare ? 1 : 4);
      EXPECT_TRUE(runners.launch_is_right());
      EXPECT_TRUE(runners.is_right_after(start_and_wait));
    }
  }
}

TEST_F(Overlaps, AskOnlyForRowsThatTheyRanDuringCreate) {
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    OverlapRunners runners(2, {kind, 44, 8, ncclInt, 4});
    std::set<std::pair<std::size_t, std::size_t>> asked;
    std::size_t total = 0;
    runners.all[1].after = [&](const tuttiRows_t& rows) {
      asked.emplace(rows.first, rows.count);
      total += rows.count;
      return ncclSuccess;
    };
    runners.create();
    const auto rehearsed = std::exchange(asked, {});
    total = 0;
    EXPECT_TRUE(runners.launch_is_right());
    EXPECT_EQ(total, 44);
    EXPECT_GE(asked.size(), 4);
    EXPECT_THAT(asked, ::testing::IsSubsetOf(rehearsed));
  }
}

TEST_F(Overlaps, LeaveTheStreamFreeBetweenStartAndWait) {
  OverlapRunners runners(2, {tuttiGemmAllReduce, 64, 100, ncclInt, 2});
  runners.create();
  for (OverlapRunner& runner : runners.all) runner.load(1);
  ASSERT_OK(runners.all[0].start());
  harness::synchronize(runners.all[0].stream);  // although the other rank has not begun
  ASSERT_OK(runners.all[1].start());
  runners.each([](OverlapRunner& runner) { EXPECT_OK(runner.wait()); });
  EXPECT_TRUE(std::ranges::all_of(runners.all, &OverlapRunner::is_right));
}

TEST_F(Overlaps, AreReplayedInGraphs) {
  const ScopedSetting graphs("TUTTI_BATCH", "graph");
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    OverlapRunners runners(2, {kind, 256, 300, ncclInt, 2, 0, TUTTI_OVERLAP_GRAPHS});
    runners.create();
    std::map<OverlapRunner*, tuttiBatch_t> batches;
    for (int rank = 0; rank < 2; ++rank) {
      const auto body = [](void* const*, void* user, tuttiStream_t stream) {
        const OverlapRunner& runner = *static_cast<OverlapRunner*>(user);
        return tuttiOverlapLaunch(runner.overlap, &runner.args, stream);
      };
      OverlapRunner& runner = runners.all[rank];
      ASSERT_OK(tuttiBatchCreate(&batches[&runner], runners.world.comm(rank), body, &runner, nullptr, 0));
      // A replay must not call the GEMM callback.
      runner.after = [](const tuttiRows_t&) { return ncclInternalError; };
    }
    for (int replay = 0; replay < 3; ++replay) {
      EXPECT_TRUE(runners.is_right_after(
          [&](OverlapRunner& runner) { EXPECT_OK(tuttiBatchLaunch(batches.at(&runner), runner.stream)); }));
    }
    for (const auto& [runner, batch] : batches) EXPECT_OK(tuttiBatchDestroy(batch));
  }
}

TEST_F(Overlaps, StaySerialOnAllRanksIfChunksAreSlowOnOne) {
  OverlapRunners runners(2, {tuttiGemmAllReduce, 4, 8, ncclInt});
  OverlapRunner& slow = runners.all[1];
  slow.after = [&](const tuttiRows_t& rows) {
    const auto host_delay = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(25)); };
    if (rows.count < 4) harness::call_on_host(host_delay, nullptr, slow.stream);
    return ncclSuccess;
  };
  runners.create();
  for (const OverlapRunner& runner : runners.all) {
    EXPECT_EQ(runner.stat(tuttiOverlapChunks), 1);
    EXPECT_GE(runner.stat(tuttiOverlapOverlappedMicroseconds), 50'000);
    EXPECT_EQ(runner.stat(tuttiOverlapSerialMicroseconds), slow.stat(tuttiOverlapSerialMicroseconds));
  }
  EXPECT_TRUE(runners.launch_is_right());
}

TEST_F(Overlaps, TurnAFailingGemmIntoAnErrorOnEveryRank) {
  for (const tuttiOverlapKind_t kind : kOverlapKinds) {
    OverlapRunners runners(3, {kind, 60, 8, ncclInt, 2});
    runners.create();
    OverlapRunner& failing = runners.all[1];
    failing.after = [calls = 0](const tuttiRows_t&) mutable {
      return ++calls < 2 ? ncclSuccess : ncclSystemError;
    };
    runners.each([&](OverlapRunner& runner) {
      const ncclResult_t result = runner.launch();
      EXPECT_TRUE(&runner == &failing ? result == ncclSystemError
                                      : result == ncclSuccess || result == ncclRemoteError);
    });
    for (const int rank : {0, 1, 2}) {
      EXPECT_TRUE(failed_with(await_failure(runners.world.comm(rank)),
                              rank == 1 ? ncclInvalidUsage : ncclRemoteError,
                              "a GEMM callback failed on rank 1"));
    }
    EXPECT_EQ(runners.all[0].launch(), ncclRemoteError);
  }
}

TEST_F(Overlaps, AreCreatedOnAllRanksOrOnNone) {
  OverlapRunners runners(2, {tuttiGemmAllReduce, 16, 8, ncclInt, 2});
  OverlapRunner& odd = runners.all[1];
  const auto expect_refusal = [&](const std::string& phrase) {
    runners.each([&](OverlapRunner& runner) {
      EXPECT_NE(runner.create(), ncclSuccess);
      EXPECT_EQ(runner.overlap, nullptr);
      EXPECT_THAT(ncclGetLastError(nullptr), ::testing::HasSubstr(phrase));
    });
  };
  odd.config.chunks = 4;
  expect_refusal("ranks 0 and 1 differ in chunks");
  odd.config.chunks = 2;
  odd.after = [](const tuttiRows_t& rows) { return rows.count < 16 ? ncclSystemError : ncclSuccess; };
  expect_refusal("the GEMM failed");
  odd.after = runners.all[0].after;
  runners.create();
  EXPECT_TRUE(runners.launch_is_right());
}

TEST_F(Overlaps, NoticeThatOneRankStartsWhereAnotherLaunches) {
  OverlapRunners runners(2, {tuttiGemmAllReduce, 16, 8, ncclInt, 1});
  runners.create();
  runners.each([&](OverlapRunner& runner) {
    if (&runner == &runners.all[0]) return static_cast<void>(runner.launch());
    if (runner.start() == ncclSuccess) static_cast<void>(runner.wait());
  });
  EXPECT_TRUE(failed_with(runners.world.outcome(0), ncclInvalidUsage, "sum, blocks "));
}

TEST_F(Overlaps, RefuseBadConfigurations) {
  OverlapRunners runners(2, {tuttiGemmReduceScatter, 16, 8, ncclInt});
  OverlapRunner& runner = runners.all[0];
  const auto good = runner.config;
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
    runner.config = config;
    EXPECT_TRUE(failed_with(runner.create(), ncclInvalidArgument, phrase));
  }
  runner.config = good;
  runner.args.shard = runner.args.matrix;
  EXPECT_TRUE(failed_with(runner.create(), ncclInvalidArgument, "matrix and shard overlap"));
  runner.args.shard = nullptr;
  EXPECT_TRUE(failed_with(runner.create(), ncclInvalidArgument, "shard is NULL"));
}

TEST_F(Overlaps, RefuseCallsOutOfOrder) {
  OverlapRunners runners(1, {tuttiGemmAllReduce, 16, 8, ncclInt, 2});
  runners.create();
  OverlapRunner& runner = runners.all[0];
  EXPECT_TRUE(failed_with(runner.wait(), ncclInvalidUsage, "has not been started"));
  ASSERT_OK(runner.start());
  EXPECT_TRUE(failed_with(runner.launch(), ncclInvalidUsage, "not yet waited for"));
  ASSERT_OK(runner.wait());
  ncclGroupStart();
  EXPECT_TRUE(failed_with(runner.launch(), ncclInvalidUsage, "a group"));
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  harness::synchronize(runner.stream);
  EXPECT_TRUE(runners.launch_is_right());

  runner.args.gemm = nullptr;
  EXPECT_TRUE(failed_with(runner.launch(), ncclInvalidArgument, "gemm and norm must be NULL just if"));
  ASSERT_OK(tuttiOverlapDestroy(runner.overlap));
  EXPECT_TRUE(failed_with(runner.launch(), ncclInvalidArgument, "has been destroyed"));
  runner.overlap = nullptr;
}

}  // namespace
}  // namespace tutti::test
