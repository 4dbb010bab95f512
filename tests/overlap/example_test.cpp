// examples/gemm_tiles.cpp, which checks its own result.

#include "programs/mpirun.hpp"

namespace tutti::test {
namespace {

using TilesExample = DeviceTest;

TEST_F(TilesExample, SumsItsOwnGemmOnThreeRanks) {
  const Outcome outcome = run(mpirun(3), "gemm_tiles", "");
  EXPECT_EQ(outcome.code, 0);
  for (int rank = 0; rank < 3; ++rank)
    EXPECT_THAT(outcome.output, ::testing::HasSubstr(fmt::format("rank {}: 4 chunks, 0 wrong", rank)));
}

}  // namespace
}  // namespace tutti::test
