// What TUTTI_TRACE writes. `tutti trace` is tested with the programs.

#include <thread>

#include "support/temporary_file.hpp"
#include "support/test_comm.hpp"
#include "support/traces.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

class Traces : public DeviceTest {
 protected:
  [[nodiscard]] std::vector<nlohmann::json> launches(int rank) const {
    return launches_in(trace_file(folder, rank));
  }

  TemporaryFile place{"traces"};
  std::string folder = place.folder + "/new/folder";
  ScopedSetting tracing{"TUTTI_TRACE", folder};
};

TEST_F(Traces, DescribeEveryKindOfLaunch) {
  SKIP_ACROSS_HOSTS();
  {
    TestComm world(2);
    const Scenario small{{Pattern::kReduce, 3, ncclInt, ncclMax, 1, 2}};
    const Scenario large{{.count = 1 << 20, .ranks = 2}};
    ASSERT_TRUE(world.run(small));
    ASSERT_TRUE(world.run(std::vector(5, small), 0, {5, 5}));
    ASSERT_TRUE(world.run({{Pattern::kSendRecv, 100, ncclInt, ncclSum, 0, 2}}));
    ASSERT_TRUE(world.run(large));
    ASSERT_TRUE(world.run({&large, 1}, 3));
  }
  for (const int rank : {0, 1}) {
    const auto events = launches(rank);
    ASSERT_EQ(events.size(), 5U);
    const auto column = [&](const char* name) {
      nlohmann::json values;
      for (const auto& event : events) values.push_back(event["args"].value(name, nlohmann::json()));
      return values.dump();
    };
    EXPECT_EQ(column("number"), "[1,2,null,7,8]");
    EXPECT_EQ(column("calls"), "[1,5,2,1,1]");
    EXPECT_EQ(column("bytes"), "[12,60,800,4194304,4194304]");
    EXPECT_THAT(column("call"), HasSubstr("Reduce(count 3, int32, max, root 1)"));
    EXPECT_THAT(column("variant"), ::testing::EndsWith(R"(-bulk","zero-copy"])"));
    for (double end = 0; const auto& event : events) {
      const auto& times = event["args"];
      EXPECT_GE(event["ts"], end);
      EXPECT_GE(times["queued_us"], 0);
      EXPECT_GT(times["moving_us"], 0);
      EXPECT_NEAR(times["waiting_us"].get<double>() + times["moving_us"].get<double>(), event["dur"], 0.01);
      end = event["ts"].get<double>() + event["dur"].get<double>() - 0.01;
    }
  }
}

TEST_F(Traces, TellWaitingForAPeerFromWaitingInTheQueue) {
  {
    const TestComm world(2);
    const auto data = ascending_arrays(2, 10, 1);
    ASSERT_OK(sum(data[0], world.comm(0), world.stream(0)));
    ASSERT_OK(sum(data[0], world.comm(0), world.stream(0)));
    std::this_thread::sleep_for(std::chrono::milliseconds(700));  // the clocks are matched again meanwhile
    ASSERT_OK(ncclGroupStart());
    for (int i = 0; i < 2; ++i) ASSERT_OK(sum(data[1], world.comm(1), world.stream(1)));
    ASSERT_OK(ncclGroupEnd());
    for (const int rank : {0, 1}) ASSERT_OK(world.outcome(rank));
  }
  const auto early = launches(0);
  EXPECT_GT(early.at(0)["args"]["waiting_us"], early.at(0)["args"]["queued_us"]);
  EXPECT_GT(early.at(0)["args"]["waiting_us"], launches(1).at(0)["args"]["waiting_us"]);
  EXPECT_GE(early.at(1)["args"]["queued_us"], 690'000);
}

TEST_F(Traces, HaveEachReplayOfAGraph) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  {
    const TestComm world(2);
    const auto data = ascending_arrays(2, 10, 1);
    std::vector<harness::Graph> graphs;
    for (const int rank : {0, 1}) {
      harness::begin_capture(world.stream(rank));
      ASSERT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
      graphs.push_back(harness::end_capture(world.stream(rank))());
    }
    for (int i = 0; i < 3; ++i) world.each([&](int rank) { graphs[rank](world.stream(rank)); });
  }
  const auto events = launches(0);
  ASSERT_EQ(events.size(), 3U);
  EXPECT_EQ(events[2]["args"]["number"], 3);
  EXPECT_TRUE(events[2]["args"]["queued_us"].is_null());
}

TEST_F(Traces, ThatCannotBeWrittenDoNotStopTheJob) {
  const ScopedSetting under_a_file("TUTTI_TRACE", place.path + "/folder");
  const ScopedSetting debug("NCCL_DEBUG", "WARN");
  EXPECT_THAT(output_of([] { EXPECT_TRUE(TestComm(2).run({{.count = 1, .ranks = 2}})); }),
              HasSubstr("TUTTI_TRACE is ignored: cannot write " + place.path));
}

}  // namespace
}  // namespace tutti::test
