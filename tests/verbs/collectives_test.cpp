// Jobs over verbs in which nothing fails.

#include "verbs/job.hpp"

namespace tutti::test {
namespace {

/// The hosts, and the ranks on each.
using Shape = std::pair<int, int>;

class Exact : public VerbsTest, public ::testing::WithParamInterface<Shape> {};

TEST_P(Exact, EveryCollective) {
  const int per_host = GetParam().second;
  const int ranks = GetParam().first * per_host;
  std::vector<Trial> trials;
  std::vector<std::shared_ptr<std::byte>> memory;  // by trial, then rank
  for (std::size_t number = 0; number < harness::kPatternNames.size(); ++number) {
    const auto pattern = static_cast<Pattern>(number);
    for (const auto& [count, type] : {std::pair{1U, ncclInt64}, {1'001U, ncclHalf}, {70'001U, ncclFloat}}) {
      const int root = has_root(pattern) ? static_cast<int>(trials.size()) % ranks : 0;
      trials.emplace_back(Scenario{.call{pattern, count, type, ncclSum, root, ranks},
                                   .misaligned = trials.size() % 2 == 0,
                                   .exact_inputs = true,
                                   .seed = trials.size()});
      for (int rank = 0; rank < ranks; ++rank) {
        const std::vector<std::byte>& image = trials.back().rank(rank).allocation;
        std::ranges::copy(image, memory.emplace_back(map_shared<std::byte>(image.size())).get());
      }
    }
  }

  const std::array before{packets_sent(0), packets_sent(1)};
  run_job(ranks, [&](Rank& rank) {
    const ScopedSetting host("NCCL_HOSTID", std::to_string(rank.index / per_host));
    ncclComm_t comm = rank.join_over_verbs();
    for (std::size_t i = 0; i < trials.size(); ++i) {
      std::byte* base = memory[i * ranks + rank.index].get();
      const Trial::Rank& offsets = trials[i].rank(rank.index);
      harness::Api{}.issue(trials[i].call(), trials[i].numbers().size(),
                           {comm, rank.index, nullptr, base + offsets.in, base + offsets.out});
    }
    EXPECT_OK(checked_sum(comm, 3'000'000));  // more than the FIFOs hold
    EXPECT_OK(ncclCommDestroy(comm));
  });
  ASSERT_FALSE(HasFailure());
  for (const int nic : {0, 1})
    EXPECT_GT(packets_sent(nic) - before.at(nic), 5'000) << "the last sum alone takes more, at 1 KiB each";

  for (std::size_t i = 0; i < trials.size(); ++i) {
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<std::byte>& image = trials[i].rank(rank).allocation;
      std::copy_n(memory[i * ranks + rank].get(), image.size(), image.begin());
    }
    EXPECT_TRUE(trials[i].verdict());
  }
}

INSTANTIATE_TEST_SUITE_P(Hosts, Exact, ::testing::Values(Shape{2, 1}, Shape{3, 1}, Shape{2, 2}),
                         [](const auto& shape) {
                           return std::to_string(shape.param.first) + "x" +
                                  std::to_string(shape.param.second);
                         });

using Teardown = VerbsTest;

TEST_F(Teardown, NeverCrashes) {
  constexpr std::uint64_t kPerJob = 12;
  const std::uint64_t jobs = (env_or("TEARDOWNS", 300) + kPerJob - 1) / kPerJob;
  for (std::uint64_t job = 0; job < jobs; ++job) {
    run_job(job % 4 == 3 ? 3 : 2, [&](Rank& rank) {
      for (std::uint64_t cycle = 0; cycle < kPerJob; ++cycle) {
        ncclComm_t comm = rank.join_over_verbs();
        const std::size_t count = cycle % 2 == 0 ? 1 : 20'000;
        EXPECT_OK(cycle % 3 == 0 ? checked_message(comm, 0, 1, count) : checked_sum(comm, count));
        if (cycle >= kPerJob / 2) rank.barrier();  // so that the ranks close at the same moment
        EXPECT_OK(cycle == kPerJob - 2 ? ncclCommAbort(comm) : ncclCommDestroy(comm));
      }
    });
  }
}

TEST_F(Teardown, ByAbortWhileThePeerWritesNeverCrashes) {
  run_job(2, [](Rank& rank) {
    for (int cycle = 0; cycle < 12; ++cycle) {
      ncclComm_t comm = rank.join_over_verbs();
      EXPECT_OK(checked_sum(comm, 1));
      rank.barrier();
      if (rank.index == 0) {
        EXPECT_EQ(checked_message(comm, 0, 1, 10'000'000), ncclRemoteError);  // more than the FIFO holds
      } else {
        std::this_thread::sleep_for(std::chrono::milliseconds(20 * cycle));
      }
      EXPECT_OK(ncclCommAbort(comm));
    }
  });
}

TEST_F(Teardown, LeavesTheOtherCommunicatorsWorking) {
  run_job(3, [](Rank& rank) {
    std::vector<ncclComm_t> comms(4);
    for (ncclComm_t& comm : comms) comm = rank.join_over_verbs();
    for (; !comms.empty(); comms.erase(comms.begin())) {
      for (ncclComm_t comm : comms) EXPECT_OK(checked_sum(comm, 20'000));
      rank.barrier();
      EXPECT_OK(comms.size() % 2 == 0 ? ncclCommDestroy(comms.front()) : ncclCommAbort(comms.front()));
    }
  });
}

}  // namespace
}  // namespace tutti::test
