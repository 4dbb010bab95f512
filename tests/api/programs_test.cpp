// Whole programs, drawn at random: collectives and messages on shared buffers, which each rank groups,
// replays, registers and puts on streams as it likes. Here the ranks are threads.

#include "support/program_runner.hpp"

namespace tutti::test {
namespace {

constexpr int kProgramRanks = 4;

using Programs = SoakTest;

TEST_F(Programs, GiveTheResultsOfCallOrder) {
  const std::uint64_t programs = given_or("SOAK_OPERATIONS", 3'000) / kProgramSteps;
  std::mt19937_64 random(given_or("SOAK_SEED", 1));
  for (std::uint64_t number = 0; number < programs;) {
    const ScopedSetting protocol("NCCL_PROTO", random() % 2 == 0 ? "" : "Simple");
    const Team team(kProgramRanks);
    std::vector<ProgramRunner> runners;
    runners.reserve(kProgramRanks);
    for (int rank = 0; rank < kProgramRanks; ++rank) runners.emplace_back(team.comm(rank), rank);

    for (const std::uint64_t end = std::min(number + kProgramsPerCommunicator, programs); number < end;
         ++number) {
      const Program program(random(), kProgramRanks, kProgramSteps);
      for (ProgramRunner& runner : runners) runner.prepare(program, random());
      team.each([&](int rank) { runners[rank].run(); });
      for (int rank = 0; rank < kProgramRanks; ++rank) {
        ASSERT_OK(team.outcome(rank)) << "in program " << number;
        ASSERT_TRUE(runners[rank].memory().read() == program.final_memory(rank))
            << "rank " << rank << " in program " << number;
      }
    }
    const Mismatch mismatch(random, kProgramRanks);
    team.each([&](int rank) { runners[rank].expect_error(mismatch); });
  }
}

}  // namespace
}  // namespace tutti::test
