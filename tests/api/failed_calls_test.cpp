// A failed call must never look successful: its outputs are poisoned and its error is reported.

#include <tutti/overlap.h>

#include <cmath>

#include "support/faults.hpp"

namespace tutti::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsNan;

class FailedCalls : public DeviceTest {
 protected:
  /// Runs `call(rank)` on each rank, and expects ncclInvalidUsage with `phrase` in the message.
  template <class Call>
  static void expect_mismatch(const TestComm& world, const std::string& phrase, Call call) {
    world.each([&](int rank) {
      EXPECT_TRUE(failed_with(final_result(world, rank, call(rank)), ncclInvalidUsage, phrase));
    });
  }

  static ncclResult_t reduce(const TestComm& world, int rank, const Array<float>& data, std::size_t count,
                             ncclRedOp_t op = ncclSum) {
    return ncclAllReduce(data.data(), data.data(), count, ncclFloat, op, world.comm(rank),
                         world.stream(rank));
  }
};

TEST_F(FailedCalls, LeaveNanInEveryVariant) {
  for (const int ranks : {2, 3}) {
    for (const std::size_t count : {16, 20'000, 1'000'000}) {
      const TestComm world(ranks);
      const auto data = ascending_arrays(ranks, count, 1.0F);
      std::vector<ncclResult_t> returned(ranks);
      expect_mismatch(world, "max", [&](int rank) {
        return returned[rank] = reduce(world, rank, data[rank], count, rank == 1 ? ncclMax : ncclSum);
      });
      // A third rank may hear of the mismatch before its own call, which then returns the error unlaunched.
      int poisoned = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const bool all_nan = std::ranges::all_of(data[rank].read(), [](float x) { return std::isnan(x); });
        EXPECT_TRUE(all_nan || returned[rank] != ncclSuccess) << "rank " << rank << ", count " << count;
        poisoned += all_nan ? 1 : 0;
      }
      EXPECT_GE(poisoned, 2);
    }
  }
}

TEST_F(FailedCalls, LeaveNanInAllOutputsOfAGroupButKeepWhatWasOnlySent) {
  const TestComm world(2);
  const Array<float> bias(4, 5.0F);
  const std::array data{ascending_arrays(6, 4, 1.0F), ascending_arrays(6, 4, 1.0F)};
  expect_mismatch(world, "count 3", [&](int rank) {
    const auto& own = data.at(rank);
    ncclComm_t comm = world.comm(rank);
    ncclGroupStart();
    reduce(world, rank, own[0], rank == 0 ? 4 : 3);
    reduce(world, rank, own[1], 4);
    ncclBcast(own[2].data(), 4, ncclFloat, 0, comm, world.stream(rank));
    ncclAllGather(own[3].data() + 2 * rank, own[3].data(), 2, ncclFloat, comm, world.stream(rank));
    ncclAllReduceWithBias(own[4].data(), own[4].data(), 4, ncclFloat, ncclMax, comm, world.stream(rank),
                          bias.data());
    rank == 0 ? ncclRecv(own[5].data(), 4, ncclFloat, 1, comm, world.stream(rank))
              : ncclSend(own[4].data(), 4, ncclFloat, 0, comm, world.stream(rank));
    return ncclGroupEnd();
  });
  for (const int output : {0, 1, 4, 5}) EXPECT_THAT(data[0][output].read(), Each(IsNan())) << output;
  EXPECT_THAT(data[0][2].read(), Each(3.0F));
  EXPECT_THAT(data[1][2].read(), Each(IsNan()));
  EXPECT_THAT(data[0][3].read(), ::testing::ElementsAre(4.0F, 4.0F, IsNan(), IsNan()));
}

TEST_F(FailedCalls, GoToStandardErrorOnce) {
  const ScopedSetting quiet("NCCL_DEBUG", "NONE");
  ::testing::internal::CaptureStderr();
  {
    const TestComm world(2);
    const auto data = ascending_arrays(2, 8, 1.0F);
    expect_mismatch(world, "count 7", [&](int rank) { return reduce(world, rank, data[rank], 8 - rank); });
    std::this_thread::sleep_for(std::chrono::milliseconds(350));
  }
  const std::string errors = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(errors, ContainsRegex("rank 0 of 2: a call has failed.*count 7"));
  EXPECT_EQ(std::ranges::count(errors, '\n'), 2) << errors;
}

TEST_F(FailedCalls, AreReportedByFinalizeOrDestroyAtTheLatest) {
  const ncclUniqueId id = new_id();
  const auto data = ascending_arrays(2, 8, 1);
  const std::array streams{harness::create_stream(), harness::create_stream()};
  const std::vector<ncclComm_t> comms = join_without(id, -1, 2);
  std::array<ncclResult_t, 2> returned{};
  for (const int rank : {0, 1})
    returned.at(rank) = ncclBcast(data[rank].data(), 8, ncclInt, rank, comms[rank], streams.at(rank).get());
  ASSERT_OK(returned[0]);
  EXPECT_TRUE(failed_with(ncclCommFinalize(comms[0]), ncclInvalidUsage, "root 1"));
  EXPECT_OK(ncclCommDestroy(comms[0])) << "it has been told";
  EXPECT_NE(ncclCommDestroy(comms[1]), returned[1]) << "either the call or this has the error";
  EXPECT_EQ(ncclCommDestroy(comms[1]), ncclInvalidArgument) << "it is gone all the same";
}

TEST_F(FailedCalls, ACountOfZeroOnOneRankIsAMismatch) {
  const TestComm world(3);
  const auto data = ascending_arrays(3, 8, 1.0F);
  world.each([&](int rank) { EXPECT_OK(final_result(world, rank, reduce(world, rank, data[rank], 0))); });
  expect_mismatch(world, "count 0", [&](int rank) {
    if (rank == 1) reduce(world, rank, data[rank], 0);
    return reduce(world, rank, data[rank], 8);
  });
}

TEST_F(FailedCalls, AcrossHostsNoRankCompletesACallWithAnotherRoot) {
  for (const char* hosts : {"abab", "abcd"}) {
    for (const int odd : {0, 3}) {
      const TestComm world(4, hosts);
      const auto data = ascending_arrays(4, 8, 1);
      expect_mismatch(world, "root 1", [&](int rank) {
        return ncclBcast(data[rank].data(), 8, ncclInt, rank == odd ? odd : 1, world.comm(rank),
                         world.stream(rank));
      });
    }
  }
}

TEST_F(FailedCalls, DifferentHostSideCollectivesFailOnAllRanks) {
  const TestComm world(2);
  in_parallel(2, [&](int rank) {
    ncclComm_t child = nullptr;
    const ncclResult_t result = rank == 0 ? ncclCommSuspend(world.comm(0), NCCL_SUSPEND_MEM)
                                          : ncclCommSplit(world.comm(1), 0, 0, &child, nullptr);
    EXPECT_TRUE(
        failed_with(result, ncclInvalidUsage, "rank 0 has called ncclCommSuspend but rank 1 ncclCommSplit"));
  });
}

TEST_F(FailedCalls, FusedLayerNormsMustHaveTheSameRowsAndAreListed) {
  SKIP_ACROSS_HOSTS();
  const ScopedSetting simple("NCCL_PROTO", "Simple");
  constexpr std::size_t kElements = 62 * 16 * 8;
  const TestComm world(2);
  const auto data = ascending_arrays(2, kElements, 1.0F);
  const Array<float> scale(kElements, 1.0F);
  expect_mismatch(world, "LayerNorm of 992 columns", [&](int rank) {
    const std::size_t columns = rank == 0 ? 16 : 62 * 16;
    const tuttiLayerNorm_t norm{.out = data[rank].data(), .scale = scale.data()};
    return tuttiAllReduceLayerNorm(data[rank].data(), kElements / columns, columns, ncclFloat, &norm,
                                   world.comm(rank), world.stream(rank));
  });
  EXPECT_THAT(data[0].read(), Each(IsNan()));
  EXPECT_THAT(world.dump_value(1, "recentCalls"), HasSubstr("LayerNorm of 16 columns"));
}

}  // namespace
}  // namespace tutti::test
