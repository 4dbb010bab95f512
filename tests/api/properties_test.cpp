// Property tests on random programs. RC_PARAMS=seed=N changes the seed; a failure is shrunk.

#include <rapidcheck.h>

#include "support/random_scenario.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using Properties = DeviceTest;

TEST_F(Properties, AnySequenceOfCallsMatchesTheReference) {
  const ScopedSetting seed(
      "RC_PARAMS", std::getenv("RC_PARAMS") != nullptr ? std::getenv("RC_PARAMS") : "seed=1 max_success=40");
  EXPECT_TRUE(rc::check([](const std::vector<std::uint64_t>& seeds) {
    const int ranks = *rc::gen::resize(100, rc::gen::inRange(1, 8));
    const auto variant = *rc::gen::element<std::string>("auto", "one-shot", "two-shot", "ring");
    const ScopedSetting algorithm("TUTTI_ALGO", variant);

    std::vector<Scenario> program;
    for (const std::uint64_t each : seeds) {
      std::mt19937_64 random(each);
      Scenario& scenario = program.emplace_back(random_scenario(random, ranks, 20'000));
      scenario.exact_inputs = variant == "ring";
      if (!reduces(scenario.call.pattern) && random() % 3 == 0) {
        scenario.call.pattern = random() % 2 == 0 ? Pattern::kAllToAllv : Pattern::kSendRecv;
        scenario.in_place = scenario.in_place && scenario.call.pattern == Pattern::kAllToAllv;
      }
    }
    const ::testing::AssertionResult result = TestComm(ranks).run(program);
    if (!result) RC_FAIL(result.message());
  }));
}

}  // namespace
}  // namespace tutti::test
