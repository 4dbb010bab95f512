// The reduce loop on each vector unit that this CPU has. Built for the host back end only.

#include "backend/host/kernels.hpp"
#include "bootstrap/rendezvous.hpp"
#include "comm/resources.hpp"
#include "support/lowered.hpp"
#include "support/threads.hpp"

namespace tutti::test {
namespace {

using backend::VectorUnit;

class VectorUnits : public ::testing::TestWithParam<VectorUnit> {};

TEST_P(VectorUnits, GiveTheReferenceBits) {
  if (GetParam() > backend::best_vector_unit()) GTEST_SKIP() << "this CPU lacks the unit";
  constexpr int kRanks = 3;
  std::vector<Trial> trials;
  for (int type = 0; type < ncclNumTypes; ++type) {
    for (int op = 0; op <= harness::kMulSum; ++op) {
      trials.emplace_back(Scenario{{Pattern::kAllReduce, 1001, static_cast<ncclDataType_t>(type),
                                    static_cast<ncclRedOp_t>(op), 0, kRanks}});
    }
  }

  const auto invitation = bootstrap::open_rendezvous({});
  const std::vector<Member> members(kRanks, Member{});
  in_parallel(kRanks, [&](int rank) {
    bootstrap::Session session(invitation, rank, kRanks);
    const auto resources = connect_ranks(session, members, {});
    for (Trial& trial : trials) {
      const Collective call = collective_of(trial, rank);
      const Plan plan = plan_collective(resources->machine, call.kind, call.bytes());
      backend::run_kernel(resources->endpoint, lower(resources->machine, call, plan), {.crowded = true},
                          GetParam());
    }
  });
  for (const Trial& trial : trials) EXPECT_TRUE(trial.verdict());
}

INSTANTIATE_TEST_SUITE_P(All, VectorUnits,
                         ::testing::Values(VectorUnit::kBaseline, VectorUnit::kAvx2, VectorUnit::kAvx512));

}  // namespace
}  // namespace tutti::test
