// Fusion: the small collectives of a group share one launch, and give the same results as single calls.

#include <algorithm>

#include "support/random_scenario.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

using Fusions = DeviceTest;

std::vector<Scenario> random_calls(std::uint64_t seed, int ranks, std::size_t calls, std::size_t max_count) {
  std::mt19937_64 random(seed);
  std::vector<Scenario> scenarios;
  while (scenarios.size() < calls) scenarios.push_back(random_scenario(random, ranks, max_count));
  return scenarios;
}

std::string log_of_group(const std::vector<Scenario>& scenarios) {
  const ScopedSetting debug("NCCL_DEBUG", "INFO");
  return output_of([&] { EXPECT_TRUE(TestComm(2).run(scenarios, 0, {scenarios.size(), scenarios.size()})); });
}

TEST_F(Fusions, TakeMixedKindsTypesAndSizes) {
  const std::vector<Scenario> mixed{{{Pattern::kAllReduce, 5, ncclHalf, ncclAvg, 0, 2}},
                                    {{Pattern::kAllGather, 3, ncclInt8, ncclSum, 0, 2}},
                                    {{Pattern::kReduceScatter, 4, ncclDouble, ncclMax, 0, 2}},
                                    {{Pattern::kBroadcast, 9, ncclFloat, ncclSum, 1, 2}}};
  EXPECT_THAT(log_of_group(mixed),
              HasSubstr("4 collectives from AllReduce(count 5, half, avg) on are fused"));
  const ScopedSetting off("TUTTI_FUSION", "0");
  EXPECT_THAT(log_of_group(mixed), Not(HasSubstr("fused")));
}

TEST_F(Fusions, GiveTheSameBitsAsSingleCalls) {
  for (const int ranks : {2, 3, 5, 8}) {
    TestComm world(ranks);
    for (const std::size_t max_count : {4, 40, 4000}) {
      ASSERT_TRUE(world.run(random_calls(max_count + ranks, ranks, 150, max_count), 0,
                            std::vector<std::size_t>(ranks, 150)));
    }
  }
}

/// The TUTTI_ALGO of five ranks on three uneven hosts.
class FusionsAcrossHosts : public DeviceTest, public ::testing::WithParamInterface<const char*> {
 protected:
  static constexpr int kRanks = 5;
  static constexpr const char* kHosts = "abcab";

 private:
  ScopedSetting variant_{"TUTTI_ALGO", GetParam()};
  ScopedSetting blocks_{"NCCL_MAX_CTAS", "2"};
  ScopedSetting slots_{"NCCL_BUFFSIZE", "32768"};
};

TEST_P(FusionsAcrossHosts, AreRightHoweverRanksGroupTheirCalls) {
  std::vector<Scenario> scenarios = random_calls(1, kRanks, 48, 40);
  std::ranges::sort(scenarios, {}, [](const Scenario& one) { return one.call.pattern; });
  scenarios.push_back({{Pattern::kAllReduce, 30'001, ncclHalf, ncclAvg, 0, kRanks}, true});  // many pieces
  const ScopedSetting debug("NCCL_DEBUG", "INFO");
  const std::string log = output_of([&] {
    TestComm world(kRanks, kHosts);
    EXPECT_TRUE(world.run(scenarios, 0, {49, 49, 49, 49, 49}));
    EXPECT_TRUE(world.run(scenarios, 0, {49, 1, 7, 49, 24}));
  });
  EXPECT_THAT(log, HasSubstr("on are fused"));
  EXPECT_THAT(log, HasSubstr(std::string("half, avg) takes ") + GetParam()));
}

TEST_P(FusionsAcrossHosts, RoundAsSingleCallsDo) {
  constexpr std::size_t kCalls = 10;
  constexpr std::size_t kWords = 150;  // of each call
  const TestComm world(kRanks, kHosts);
  std::mt19937 random(1);
  const auto inputs = world.on_each_device([&](int) {
    std::vector<std::uint32_t> words(kCalls * kWords);
    // Finite numbers of either sign in each of the types below, whose sums are inexact.
    for (std::uint32_t& word : words) word = (random() & 0x83b783b7) | 0x38003800;
    return Array(words);
  });
  const auto results_of = [&](bool grouped) {
    const auto outputs = world.on_each_device([](int) { return Array<std::uint32_t>(kCalls * kWords, 0); });
    world.each([&](int rank) {
      constexpr std::array kTypes{ncclFloat, ncclHalf, ncclBfloat16, ncclFloat8e4m3, ncclDouble};
      constexpr std::array<std::size_t, 5> kSizes{4, 2, 2, 1, 8};
      if (grouped) ncclGroupStart();
      for (std::size_t i = 0; i < kCalls; ++i) {
        EXPECT_OK(ncclAllReduce(inputs[rank].data() + i * kWords, outputs[rank].data() + i * kWords,
                                4 * kWords / kSizes.at(i % 5), kTypes.at(i % 5),
                                i % 2 == 0 ? ncclSum : ncclAvg, world.comm(rank), world.stream(rank)));
      }
      if (grouped) {
        EXPECT_OK(ncclGroupEnd());
      }
    });
    return world.on_each_device([&](int rank) { return outputs[rank].read(); });
  };
  const std::vector<std::uint32_t> alone = results_of(false).front();
  EXPECT_THAT(results_of(true), Each(alone));
}

INSTANTIATE_TEST_SUITE_P(All, FusionsAcrossHosts,
                         ::testing::Values("tree", "double-tree", "hierarchical", "ring", "all-pairs"),
                         [](const auto& variant) {
                           std::string name = variant.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST_F(Fusions, FillSeveralRounds) {
  const ScopedSetting blocks("NCCL_MAX_CTAS", "3");
  const ScopedSetting staging("NCCL_BUFFSIZE", "65536");
  const ScopedSetting one_shot("TUTTI_ALGO", "one-shot");
  std::vector<Scenario> scenarios(70, {{.count = 251, .ranks = 4}});
  for (std::uint64_t seed = 0; Scenario & scenario : scenarios) scenario.seed = ++seed;
  EXPECT_TRUE(TestComm(4).run(scenarios, 0, {70, 70, 70, 70}));
}

TEST_F(Fusions, RanksMayGroupTheirCallsDifferently) {
  TestComm world(3);
  const std::vector<std::vector<std::size_t>> groupings{{40, 1, 40}, {40, 40, 20}, {2, 3, 5}, {1, 1, 7}};
  for (std::uint64_t seed = 0; const auto& grouped : groupings) {
    for (const std::size_t max_count : {8, 2000})
      ASSERT_TRUE(world.run(random_calls(++seed, 3, 40, max_count), 0, grouped));
  }
}

TEST_F(Fusions, WorkWithPeersThatOfferZeroCopy) {
  TestComm world(3);
  for (const unsigned registering : {7U, 2U, 5U}) {
    ASSERT_TRUE(world.run(random_calls(registering, 3, 60, 20'000), registering, {60, 1, 60}));
  }
}

TEST_F(Fusions, ACallThatNeedsAnothersResultStillGetsIt) {
  // On rank 0 each call reads the previous call's output. Rank 1 has no dependencies and
  // could fuse all calls.
  constexpr std::size_t kCalls = 6;
  const TestComm world(2);
  const Array<int> chain(kCalls + 1, 1);
  const Array<int> ones(kCalls, 1);
  const Array<int> sums(kCalls, 0);
  world.each([&](int rank) {
    const int* in = rank == 0 ? chain.data() : ones.data();
    int* out = rank == 0 ? chain.data() + 1 : sums.data();
    EXPECT_OK(ncclGroupStart());
    for (std::size_t i = 0; i < kCalls; ++i) {
      EXPECT_OK(ncclAllReduce(in + i, out + i, 1, ncclInt, ncclSum, world.comm(rank), world.stream(rank)));
    }
    EXPECT_OK(ncclGroupEnd());
  });
  EXPECT_EQ(sums.read(), (std::vector{2, 3, 4, 5, 6, 7}));
}

TEST_F(Fusions, OneThreadCanDriveAllRanks) {
  constexpr int kCalls = 100;
  const TestComm world(3);
  const auto data = ascending_arrays(3, 2 * kCalls, 1);
  ASSERT_OK(ncclGroupStart());
  for (int rank = 0; rank < 3; ++rank) {
    for (int i = 0; i < kCalls; ++i) {
      int* pair = data[rank].data() + 2 * i;
      ASSERT_OK(ncclAllReduce(pair, pair, 2, ncclInt, ncclSum, world.comm(rank), world.stream(rank)));
    }
  }
  ASSERT_OK(ncclGroupEnd());
  for (int rank = 0; rank < 3; ++rank) ASSERT_OK(world.outcome(rank));
  for (const auto& array : data) EXPECT_THAT(array.read(), Each(6));
}

TEST_F(Fusions, AMismatchInsideAFusionNamesItsCall) {
  const TestComm world(2);
  const auto data = ascending_arrays(2, 64, 1);
  world.each([&](int rank) {
    for (const bool differs : {false, true}) {
      ncclGroupStart();
      for (std::size_t i = 0; i < 8; ++i) {
        int* part = data[rank].data() + 8 * i;
        ncclAllReduce(part, part, differs && i == 5 ? 3 + rank : 4, ncclInt, ncclSum, world.comm(rank),
                      world.stream(rank));
      }
      ncclGroupEnd();
    }
  });
  for (const int rank : {0, 1}) {
    for (const char* part :
         {"number 14 is", "count 3, int32, sum) on rank 0", "count 4, int32, sum) on rank 1"}) {
      EXPECT_TRUE(failed_with(world.outcome(rank), ncclInvalidUsage, part));
    }
  }
}

TEST_F(Fusions, AnAbsentPeerIsNamed) {
  const ScopedSetting timeout("TUTTI_TIMEOUT", "0.5");
  const TestComm world(2);
  const Array<int> data(4096, 1);
  ncclGroupStart();
  for (std::size_t at = 0; at < data.size(); at += 64) {
    ncclAllReduce(data.data() + at, data.data() + at, 8, ncclInt, ncclSum, world.comm(0), world.stream(0));
  }
  ncclGroupEnd();
  EXPECT_TRUE(failed_with(world.outcome(0), ncclTimeout, "for rank 1"));
}

}  // namespace
}  // namespace tutti::test
