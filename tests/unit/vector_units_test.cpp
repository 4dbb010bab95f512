// The reduce loop on each vector unit that this CPU has, and stores past its cache.
// Built for the host back end only.

#include "bootstrap/rendezvous.hpp"
#include "connect/resources.hpp"
#include "kernels/host/kernels.hpp"
#include "kernels/host/streaming.hpp"
#include "support/collective_of.hpp"
#include "support/threads.hpp"

namespace tutti::test {
namespace {

class VectorUnits : public ::testing::TestWithParam<VectorUnit> {};

TEST_P(VectorUnits, GiveTheReferenceBits) {
  if (GetParam() > best_vector_unit())
    GTEST_SKIP() << "needs a CPU with " << (GetParam() == VectorUnit::kAvx2 ? "AVX2" : "AVX-512");
  constexpr int kRanks = 3;
  std::vector<Trial> trials;
  for (int type = 0; type < ncclNumTypes; ++type) {
    for (int op = 0; op <= harness::kMulSum; ++op) {
      trials.emplace_back(Scenario{{Pattern::kAllReduce, 1001, static_cast<ncclDataType_t>(type),
                                    static_cast<ncclRedOp_t>(op), 0, kRanks}});
    }
  }

  const auto handle = bootstrap::open_rendezvous({});
  const std::vector<PeerInfo> infos(kRanks, PeerInfo{});
  in_parallel(kRanks, [&](int rank) {
    bootstrap::Session session(handle, rank, kRanks);
    const auto resources = connect_ranks(session, infos, {});
    for (Trial& trial : trials) {
      const Collective call = collective_of(trial, rank);
      const Plan plan = plan_collective(resources->machine, call.kind, call.bytes());
      run_kernel(resources->device_comm, make_work(resources->machine, call, plan), {.oversubscribed = true},
                 GetParam());
    }
  });
  for (const Trial& trial : trials) EXPECT_TRUE(trial.verdict());
}

TEST(Streaming, CopiesAnySpanAndNothingElse) {
  alignas(64) std::array<std::byte, 400> from{};
  for (std::size_t i = 0; i < from.size(); ++i) from.at(i) = static_cast<std::byte>(i % 251 + 1);
  for (std::size_t start = 0; start <= 64; ++start) {
    for (std::size_t bytes = 0; bytes <= 260; ++bytes) {
      alignas(64) std::array<std::byte, 400> to{};
      std::array<std::byte, 400> expected{};
      stream_copy(&to.at(start), &from.at(bytes % 16), bytes);
      std::copy_n(&from.at(bytes % 16), bytes, &expected.at(start));
      ASSERT_EQ(to, expected) << bytes << " bytes at " << start;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, VectorUnits,
                         ::testing::Values(VectorUnit::kBaseline, VectorUnit::kAvx2, VectorUnit::kAvx512));

}  // namespace
}  // namespace tutti::test
