// `tutti trace` must find the straggler in traces that real ranks have written.

#include <thread>

#include "programs/shell.hpp"
#include "support/temporary_file.hpp"
#include "support/test_comm.hpp"
#include "support/traces.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

using Stragglers = DeviceTest;

TEST_F(Stragglers, APlantedLateRankIsTheOneThatIsNamed) {
  for (const int late : {0, 2}) {
    const TemporaryFile merged("merged.json");
    {
      const ScopedSetting tracing("TUTTI_TRACE", merged.folder);
      const TestComm world(3);
      const auto data = ascending_arrays(3, 5000, 0);
      world.each([&](int rank) {
        for (int i = 0; i < 10; ++i) {
          if (rank == late) std::this_thread::sleep_for(std::chrono::milliseconds(50));
          EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
        }
      });
      for (int rank = 0; rank < 3; ++rank) ASSERT_OK(world.outcome(rank));
    }
    const Outcome outcome = run("", "tutti", fmt::format("trace '{}' -o '{}'", merged.folder, merged.path));
    EXPECT_THAT(outcome.output, HasSubstr(fmt::format("The straggler is rank {}:", late)));
    EXPECT_EQ(launches_in(merged.path).size(), 30U);
    EXPECT_EQ(run("", "tutti", fmt::format("trace '{}'", merged.path)).output, outcome.output);
  }
}

}  // namespace
}  // namespace tutti::test
