// Every collective under every variant and transport.

#include <algorithm>
#include <tuple>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

/// TUTTI_ALGO and NCCL_P2P_DISABLE.
using Route = std::tuple<std::string, std::string>;

class Collectives : public DeviceTest, public ::testing::WithParamInterface<Route> {
 protected:
  /// Adds the call out of place and in place, one of them misaligned.
  void add(const Case& call) {
    const bool flip = ++seed_ % 2 == 0;
    for (const bool in_place : {false, true}) {
      scenarios_.push_back({call, in_place, in_place == flip, std::get<0>(GetParam()) == "ring", seed_});
    }
  }

  void run(int ranks) {
    EXPECT_TRUE(TestComm(ranks).run(scenarios_));
    scenarios_.clear();
  }

 private:
  const bool reproducible_ = std::get<0>(GetParam()) == "reproducible";
  ScopedSetting algorithm_{reproducible_ ? "TUTTI_REPRODUCIBLE" : "TUTTI_ALGO",
                           reproducible_ ? "1" : std::get<0>(GetParam())};
  ScopedSetting transport_{"NCCL_P2P_DISABLE", std::get<1>(GetParam())};
  std::vector<Scenario> scenarios_;
  std::uint64_t seed_ = 0;
};

TEST_P(Collectives, ReduceEveryTypeWithEveryOperator) {
  for (const int ranks : {1, 2, 3, 4, 8}) {
    for (const Pattern pattern : {Pattern::kAllReduce, Pattern::kReduceScatter, Pattern::kReduce}) {
      for (int type = 0; type < ncclNumTypes; ++type) {
        for (int op = 0; op <= harness::kMulSum; ++op) {
          add({pattern, op % 2 == 0 ? 192U : 211U, static_cast<ncclDataType_t>(type),
               static_cast<ncclRedOp_t>(op), has_root(pattern) ? type % ranks : 0, ranks});
        }
      }
    }
    run(ranks);
  }
}

TEST_P(Collectives, TakeAwkwardCounts) {
  for (const int ranks : {1, 2, 3, 5, 8}) {
    for (const Pattern pattern : kCollectives) {
      for (const std::size_t count : {0, 1, 2, 3, 7, 15, 16, 17, 63, 129, 1023, 1025, 4099}) {
        const int root = has_root(pattern) ? static_cast<int>(count) % ranks : 0;
        add({pattern, count, ncclUint8, ncclSum, root, ranks});
        add({pattern, count, ncclBfloat16, ncclSum, root, ranks});
      }
    }
    run(ranks);
  }
}

TEST_P(Collectives, MixSpecializedAndGenericKernelsAcrossRanks) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  const ScopedSetting blocks("NCCL_MAX_CTAS", "2");
  const ScopedSetting slots("NCCL_BUFFSIZE", "65536");
  for (const int ranks : {2, 4, 8}) {
    for (const Pattern pattern : kCollectives) {
      const int root = has_root(pattern) ? 1 : 0;
      for (const std::size_t count : {8, 1'032, 12'008})
        add({pattern, count, ncclFloat, ncclSum, root, ranks});
      add({pattern, 4'104, ncclBfloat16, ncclAvg, root, ranks});
    }
    run(ranks);
  }
}

TEST_P(Collectives, PipelineThroughManyRounds) {
  const ScopedSetting blocks("NCCL_MAX_CTAS", "2");  // so that a GPU needs many rounds too
  // Under a sanitizer, as many rounds with an eighth of the data.
  const std::size_t scale = kSanitized ? 8 : 1;
  const ScopedSetting slots("NCCL_BUFFSIZE", kSanitized ? "65536" : "524288");
  for (const int ranks : {2, 3, 4}) {
    for (const Pattern pattern : kCollectives) {
      const bool split = harness::layout_of({pattern, 1, ncclDouble, ncclSum, 0, ranks}, 0).in_count > 1;
      add({pattern, (split ? 40'009U : 131'101U) / scale, ncclDouble, ncclSum, has_root(pattern) ? 1 : 0,
           ranks});
    }
    run(ranks);
  }
}

TEST_P(Collectives, FillEveryChannel) {
  add({Pattern::kAllReduce, 8'191, ncclFloat, ncclSum, 0, 4});
  add({Pattern::kAllReduce, 400'003, ncclFloat, ncclSum, 0, 4});
  run(4);
}

std::vector<Route> routes() {
  if (!test_hosts().empty()) {
    return {{"auto", "0"},         {"auto", "1"}, {"tree", "0"},        {"double-tree", "0"},
            {"hierarchical", "0"}, {"ring", "0"}, {"reproducible", "0"}};
  }
  std::vector<Route> all;
  for (const char* variant :
       {"auto", "one-shot-word", "one-shot-packet", "two-shot-packet", "one-shot-lamport", "two-shot-lamport",
        "one-shot-bulk", "two-shot-bulk", "ring"}) {
    for (const char* staged : {"0", "1"}) all.emplace_back(variant, staged);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(All, Collectives, ::testing::ValuesIn(routes()), [](const auto& route) {
  std::string name = std::get<0>(route.param);
  std::ranges::replace(name, '-', '_');
  return name + (std::get<1>(route.param) == "0" ? "_peer" : "_shm");
});

using EveryCount = DeviceTest;

TEST_F(EveryCount, UpTo1025) {
  for (const int ranks : {3, 8}) {
    std::vector<Scenario> scenarios;
    for (std::size_t count = 1; count <= 1025; ++count) {
      const auto type = static_cast<ncclDataType_t>(count % ncclNumTypes);
      scenarios.push_back({{Pattern::kAllReduce, count, type, ncclSum, 0, ranks},
                           count % 5 == 0,
                           count % 7 == 0,
                           false,
                           count});
    }
    EXPECT_TRUE(TestComm(ranks).run(scenarios));
  }
}

}  // namespace
}  // namespace tutti::test
