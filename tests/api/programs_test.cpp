// Random programs of collectives and messages on overlapping buffers. Each rank chooses its own groups,
// graphs, registrations and streams. The ranks are threads; programs/mpi_tests.cpp uses processes.

#include "support/program_runner.hpp"

namespace tutti::test {
namespace {

constexpr int kProgramRanks = 4;

using Programs = SoakTest;

TEST_F(Programs, GiveTheResultsOfCallOrder) {
  const std::uint64_t programs = env_or("SOAK_OPERATIONS", 3'000) / kProgramSteps;
  std::mt19937_64 random(env_or("SOAK_SEED", 1));
  for (std::uint64_t number = 0; number < programs;) {
    const ScopedSetting protocol("NCCL_PROTO", random() % 2 == 0 ? "" : "Simple");
    const TestComm world(kProgramRanks);
    std::vector<ProgramRunner> runners;
    runners.reserve(kProgramRanks);
    for (int rank = 0; rank < kProgramRanks; ++rank) runners.emplace_back(world.comm(rank), rank);

    for (const std::uint64_t end = std::min(number + kProgramsPerCommunicator, programs); number < end;
         ++number) {
      const Program program(random(), kProgramRanks, kProgramSteps);
      for (ProgramRunner& runner : runners) runner.prepare(program, random());
      world.each([&](int rank) { runners[rank].run(); });
      for (int rank = 0; rank < kProgramRanks; ++rank) {
        ASSERT_OK(world.outcome(rank)) << "in program " << number;
        ASSERT_TRUE(runners[rank].memory().read() == program.final_memory(rank))
            << "rank " << rank << " in program " << number;
      }
    }
    const Mismatch mismatch(random, kProgramRanks);
    world.each([&](int rank) { runners[rank].expect_error(mismatch); });
  }
}

}  // namespace
}  // namespace tutti::test
