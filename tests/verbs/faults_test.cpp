// Links and peers that fail after init. No test sets TUTTI_TIMEOUT, which would hide a hang.

#include "verbs/job.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr auto kLongerThanRetries = 8s;  // see limited_retries.c

/// Has rank 0 run network.sh, while no rank is in a call.
void change_network(Rank& rank, const std::string& action) {
  rank.barrier();
  if (rank.index == 0) network(action);
  rank.barrier();
}

ncclResult_t sum_until_failure(ncclComm_t comm) {
  ncclResult_t result = ncclSuccess;
  while (result == ncclSuccess) result = checked_sum(comm, 300'000);
  return result;
}

void expect_link_failure(ncclResult_t result) {
  EXPECT_THAT(result, ::testing::AnyOf(ncclRemoteError, ncclSystemError));
  EXPECT_THAT(ncclGetLastError(nullptr),
              AllOf(HasSubstr("verbs;ofi_rxm"), ::testing::ContainsRegex("rxe[01]"), HasSubstr("rank 0"),
                    HasSubstr("rank 1")));
}

using CutLink = VerbsTest;

TEST_F(CutLink, DuringTrafficIsAnErrorAndANewCommunicatorWorksOnceItIsMended) {
  run_job(2, [](Rank& rank) {
    ncclComm_t idle =
        rank.join_over_verbs();  // keeps the endpoints open, and with them the broken connection
    ncclComm_t comm = rank.join_over_verbs();
    ASSERT_OK(checked_sum(comm, 1));
    rank.barrier();  // or the cut could come while rank 1 is still in that call
    const std::jthread cutter([&] {
      if (rank.index == 0) network("cut");
    });
    expect_link_failure(sum_until_failure(comm));
    EXPECT_OK(ncclCommAbort(comm));

    change_network(rank, "mend");
    comm = rank.join_over_verbs();
    EXPECT_OK(checked_sum(comm, 300'000));
    EXPECT_OK(ncclCommDestroy(comm));
    EXPECT_OK(ncclCommDestroy(idle));
  });
}

TEST_F(CutLink, ForAMomentLosesNoData) {
  run_job(2, [](Rank& rank) {
    ncclComm_t comm = rank.join_over_verbs();
    ASSERT_OK(checked_sum(comm, 1));
    change_network(rank, "cut");
    const std::jthread mender([&] {
      std::this_thread::sleep_for(500ms);
      if (rank.index == 0) network("mend");
    });
    // On a slow machine the NIC may give up first.
    if (const ncclResult_t result = checked_sum(comm, 3'000'000); result != ncclSuccess) {
      expect_link_failure(result);
    }
    rank.barrier();
    EXPECT_OK(ncclCommAbort(comm));
  });
}

TEST_F(CutLink, WhileCreditsAreDueIsAnErrorOrRecovers) {
  run_job(2, [](Rank& rank) {
    ncclComm_t comm = rank.join_over_verbs();
    ncclResult_t result = ncclSuccess;
    const auto pass_messages = [&](int messages) {
      for (int i = 0; i < messages && result == ncclSuccess; ++i)
        result = checked_message(comm, 0, 1, 10 + i);
    };
    if (rank.index == 0) pass_messages(4);  // they fit the FIFO
    std::this_thread::sleep_for(2s);
    ASSERT_OK(result);
    change_network(rank, "cut");
    if (rank.index == 1) pass_messages(4);
    std::this_thread::sleep_for(kLongerThanRetries);
    change_network(rank, "mend");
    pass_messages(40);
    if (result != ncclSuccess) expect_link_failure(result);
    rank.barrier();
    EXPECT_OK(ncclCommAbort(comm));
  });
}

TEST_F(CutLink, BeforeTheFirstCallIsAnError) {
  run_job(2, [](Rank& rank) {
    ncclComm_t comm = rank.join_over_verbs();
    change_network(rank, "cut");
    expect_link_failure(checked_sum(comm, 1));
    EXPECT_OK(ncclCommAbort(comm));
  });
}

TEST_F(CutLink, BeforeALastSendIsAnError) {
  run_job(2, [](Rank& rank) {
    ncclComm_t comm = rank.join_over_verbs();
    change_network(rank, "cut");
    const ncclResult_t passed = checked_message(comm, 0, 1, 1);  // the send does not wait
    expect_link_failure(passed != ncclSuccess ? passed : result_of(comm, ncclCommFinalize(comm)));
    EXPECT_OK(ncclCommAbort(comm));
  });
}

TEST_F(CutLink, DoesNotHangDestroy) {
  run_job(2, [](Rank& rank) {
    ncclComm_t comm = rank.join_over_verbs();
    ASSERT_OK(checked_sum(comm, 20'000));
    change_network(rank, "cut");
    if (const ncclResult_t result = ncclCommDestroy(comm); result != ncclSuccess) expect_link_failure(result);
  });
}

class KilledPeer : public VerbsTest, public ::testing::WithParamInterface<int> {};

TEST_P(KilledPeer, IsAnErrorAndTheSurvivorsShrink) {
  run_job(3, [victim = GetParam()](Rank& rank) mutable {
    ncclComm_t comm = rank.join_over_verbs();
    ASSERT_OK(checked_sum(comm, 300'000));
    rank.barrier();  // or the victim could die while a slower rank is still in that call
    const std::jthread killer([&] {
      std::this_thread::sleep_for(300ms);
      if (rank.index == victim) rank.die();
    });
    EXPECT_TRUE(failed_with(sum_until_failure(comm), ncclRemoteError, "rank " + std::to_string(victim)));

    ncclComm_t smaller = nullptr;
    ASSERT_OK(ncclCommShrink(comm, &victim, 1, &smaller, nullptr, NCCL_SHRINK_ABORT));
    EXPECT_OK(ncclCommAbort(comm));
    EXPECT_THAT(transport_of(smaller), HasSubstr("verbs"));
    EXPECT_OK(checked_sum(smaller, 300'000));
    std::this_thread::sleep_for(kLongerThanRetries);  // the writes to the victim fail meanwhile
    EXPECT_OK(checked_sum(smaller, 300'000));
    EXPECT_OK(ncclCommDestroy(smaller));
  });
}

INSTANTIATE_TEST_SUITE_P(Rank, KilledPeer, ::testing::Range(0, 3));

using StoppedPeer = VerbsTest;

TEST_F(StoppedPeer, IsWaitedForAtFirstContact) {
  run_job(4, [](Rank& rank) {
    ncclComm_t comm = rank.join_over_verbs();
    rank.barrier();
    if (rank.index == 3) rank.signal(3, SIGSTOP);
    std::this_thread::sleep_for(rank.index == 0 ? 25s : 1s);
    if (rank.index == 0) rank.signal(3, SIGCONT);
    EXPECT_OK(checked_message(comm, 1, 3, 300'000));  // neighbours in neither the tree nor the ring
    EXPECT_OK(checked_sum(comm, 1));
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace tutti::test
