// Communicators from scalable init, split, shrink and grow.

#include <sys/wait.h>
#include <unistd.h>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using DerivedComms = DeviceTest;

/// Whether `comms` are the ranks of one communicator, in order, and can all-reduce. Aborts them afterwards.
::testing::AssertionResult form_working_comm(const std::vector<ncclComm_t>& comms) {
  TestComm world(comms);
  for (int expected = 0; expected < world.size(); ++expected) {
    int rank = -1;
    int ranks = -1;
    ncclCommUserRank(world.comm(expected), &rank);
    ncclCommCount(world.comm(expected), &ranks);
    if (rank != expected || ranks != world.size()) {
      return ::testing::AssertionFailure() << "number " << expected << " is rank " << rank << " of " << ranks;
    }
  }
  return world.run({{.count = 1000, .ranks = world.size()}});
}

TEST_F(DerivedComms, ScalableInitTakesSeveralIds) {
  std::array ids{new_id(), new_id()};
  std::vector<ncclComm_t> comms(4);
  EXPECT_TRUE(failed_with(ncclCommInitRankScalable(comms.data(), 4, 0, 0, ids.data(), nullptr),
                          ncclInvalidArgument, "nId is 0"));
  in_parallel(4, [&](int rank) {
    EXPECT_OK(ncclCommInitRankScalable(&comms[rank], 4, rank, 2, ids.data(), nullptr));
  });
  EXPECT_TRUE(form_working_comm(comms));
}

TEST_F(DerivedComms, SplitOrdersByKeyAndThenByRank) {
  TestComm world(6);
  const std::array colours{7, 0, 7, NCCL_SPLIT_NOCOLOR, 7, 0};
  const std::array keys{5, 1, -2, 0, 5, 1};
  std::vector<ncclComm_t> made(6);
  in_parallel(6, [&](int rank) {
    EXPECT_OK(ncclCommSplit(world.comm(rank), colours.at(rank), keys.at(rank), &made[rank], nullptr));
  });
  EXPECT_EQ(made[3], nullptr);
  EXPECT_TRUE(form_working_comm({made[2], made[0], made[4]}));
  EXPECT_TRUE(form_working_comm({made[1], made[5]}));
  EXPECT_TRUE(world.run({{.count = 10, .ranks = 6}}));
}

TEST_F(DerivedComms, OneThreadSplitsTwiceInAGroupAndTheChildrenOutliveTheParent) {
  std::vector<ncclComm_t> same(3);
  std::vector<ncclComm_t> reversed(3);
  {
    const TestComm world(3);
    ASSERT_OK(ncclGroupStart());
    for (int rank = 0; rank < 3; ++rank) {
      ASSERT_OK(ncclCommSplit(world.comm(rank), 0, 0, &same[rank], nullptr));
      ASSERT_OK(ncclCommSplit(world.comm(rank), 0, -rank, &reversed[2 - rank], nullptr));
    }
    ASSERT_OK(ncclGroupEnd());
  }
  std::vector<ncclComm_t> grandchildren(3);
  in_parallel(3,
              [&](int rank) { EXPECT_OK(ncclCommSplit(same[rank], 0, 0, &grandchildren[rank], nullptr)); });
  for (const auto& comms : {same, reversed, grandchildren}) EXPECT_TRUE(form_working_comm(comms));
}

TEST_F(DerivedComms, AForkedProcessThatDestroysItsCopyLeavesTheOriginalWhole) {
  const TestComm world(1);
  const pid_t forked = fork();
  if (forked == 0) _exit(ncclCommDestroy(world.comm(0)));
  int status = -1;
  ASSERT_EQ(waitpid(forked, &status, 0), forked);
  EXPECT_EQ(status, 0);
  std::vector<ncclComm_t> made(1);
  ASSERT_OK(ncclCommSplit(world.comm(0), 0, 0, made.data(), nullptr));
  EXPECT_TRUE(form_working_comm(made));
}

TEST_F(DerivedComms, AChildInheritsTheConfigUnlessItIsGivenOne) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.commName = "vio\"la";
  ncclComm_t parent = nullptr;
  ASSERT_OK(ncclCommInitRankConfig(&parent, 1, new_id(), 0, &config));
  const auto name_of_child = [&](ncclConfig_t* given) {
    ncclComm_t child = nullptr;
    std::unordered_map<std::string, std::string> dump;
    EXPECT_OK(ncclCommSplit(parent, 0, 0, &child, given));
    EXPECT_OK(ncclCommDump(child, dump));
    EXPECT_OK(ncclCommDestroy(child));
    return dump["commName"];
  };
  config.commName = "cello";
  EXPECT_EQ(name_of_child(nullptr), R"("vio\u0022la")");
  EXPECT_EQ(name_of_child(&config), R"("cello")");
  EXPECT_OK(ncclCommDestroy(parent));
}

TEST_F(DerivedComms, ShrinkLeavesTheParentUsableForExcludedRanks) {
  TestComm world(4);
  std::array excluded{2, 0};
  std::vector<ncclComm_t> made(2);
  EXPECT_TRUE(failed_with(ncclCommShrink(world.comm(2), excluded.data(), 2, made.data(), nullptr, 0),
                          ncclInvalidArgument, "excludes itself"));
  EXPECT_TRUE(failed_with(ncclCommShrink(world.comm(1), excluded.data(), 2, made.data(), nullptr, 2),
                          ncclInvalidArgument, "shrinkFlags is 2"));
  in_parallel(2, [&](int i) {
    EXPECT_OK(
        ncclCommShrink(world.comm(2 * i + 1), excluded.data(), 2, &made[i], nullptr, NCCL_SHRINK_DEFAULT));
  });
  EXPECT_TRUE(form_working_comm(made));

  made.resize(4);
  in_parallel(4, [&](int rank) { EXPECT_OK(ncclCommSplit(world.comm(rank), 0, 0, &made[rank], nullptr)); });
  EXPECT_TRUE(form_working_comm(made));
  EXPECT_TRUE(world.run({{.count = 10, .ranks = 4}}));
}

TEST_F(DerivedComms, ShrinkCanAbortWorkThatWaitsForTheMissingRank) {
  const TestComm world(3);
  const auto data = ascending_arrays(3, 1000, 1);
  for (const int rank : {1, 2}) ASSERT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
  int missing = 0;
  std::vector<ncclComm_t> made(2);
  in_parallel(2, [&](int i) {
    EXPECT_OK(ncclCommShrink(world.comm(i + 1), &missing, 1, &made[i], nullptr, NCCL_SHRINK_ABORT));
  });
  EXPECT_OK(world.outcome(1));
  EXPECT_TRUE(form_working_comm(made));
}

TEST_F(DerivedComms, GrowAppendsNewRanksAndItsIdServesOnce) {
  const TestComm world(2);
  for (const bool passes_id : {true, false}) {
    ncclUniqueId id{};
    ASSERT_OK(ncclCommGetUniqueId(world.comm(1), &id));
    std::vector<ncclComm_t> made(4);
    in_parallel(4, [&](int rank) {
      const ncclUniqueId* given = rank >= 2 || (rank == 1 && passes_id) ? &id : nullptr;
      EXPECT_OK(ncclCommGrow(rank < 2 ? world.comm(rank) : nullptr, 4, given, rank < 2 ? -1 : rank,
                             &made[rank], nullptr));
    });
    EXPECT_TRUE(form_working_comm(made));
  }
  in_parallel(2, [&](int rank) {
    ncclComm_t none = nullptr;
    EXPECT_TRUE(failed_with(ncclCommGrow(world.comm(rank), 2, nullptr, -1, &none, nullptr),
                            ncclInvalidArgument, "nRanks is 2"));
    EXPECT_TRUE(failed_with(ncclCommGrow(world.comm(rank), 3, nullptr, -1, &none, nullptr), ncclInvalidUsage,
                            "ncclCommGetUniqueId"));
    EXPECT_EQ(none, nullptr);
  });
}

}  // namespace
}  // namespace tutti::test
