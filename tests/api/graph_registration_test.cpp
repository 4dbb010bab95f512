// Captured collectives on buffers that the program has not registered.

#include "support/faults.hpp"
#include "support/spare_memory.hpp"
#include "support/temporary_file.hpp"
#include "support/traces.hpp"

namespace tutti::test {
namespace {

class GraphRegistration : public DeviceTest {
 protected:
  static constexpr std::size_t kCount = 1 << 20;

  void SetUp() override {
    if (!TUTTI_BACKEND_NVIDIA) GTEST_SKIP() << "needs an NVIDIA GPU";
    SKIP_ACROSS_HOSTS();
    DeviceTest::SetUp();
  }

  /// Only the executable graph is left.
  static harness::Graph capture_sum(const TestComm& world, int rank, const Array<int>& data) {
    harness::begin_capture(world.stream(rank));
    EXPECT_OK(sum(data, world.comm(rank), world.stream(rank)));
    return harness::end_capture(world.stream(rank))();
  }

  static std::vector<harness::Graph> capture_sums(const TestComm& world,
                                                  const std::vector<Array<int>>& data) {
    return world.on_each_device([&](int rank) { return capture_sum(world, rank, data[rank]); });
  }

  /// From one thread: two streams must not have their first use at the same time
  /// (backend::lock_submission()).
  static void replay(const TestComm& world, const std::vector<harness::Graph>& graphs) {
    for (int rank = 0; rank < world.size(); ++rank) graphs[rank](world.stream(rank));
    world.each([](int /*rank*/) {});
  }

  /// Replays `graph` on rank 0, and lets the other rank's process run to its end.
  static void replay_with_peer(const TestComm& world, const harness::Graph& graph, RankProcess& peer) {
    graph(world.stream(0));
    peer.release();
    harness::synchronize(world.stream(0));
    EXPECT_EQ(peer.await(), ncclSuccess);
  }

  static void expect_all(const TestComm& world, const std::vector<Array<int>>& data, int expected) {
    for (int rank = 0; rank < std::ssize(data); ++rank) {
      EXPECT_OK(world.outcome(rank));
      EXPECT_EQ(std::ranges::count(data[rank].read(), expected), kCount) << "rank " << rank;
    }
  }

  /// Runs `body`, which makes and destroys a communicator. Returns which of rank 0's launches took zero copy.
  template <class Body>
  static std::vector<bool> zero_copies_in(Body body) {
    const TemporaryFile traces("unused", "");
    const ScopedSetting tracing("TUTTI_TRACE", traces.folder);
    body();
    std::vector<bool> taken;
    for (const nlohmann::json& launch : launches_in(trace_file(traces.folder, 0)))
      taken.push_back(launch["args"].value("variant", "") == "zero-copy");
    return taken;
  }

 private:
  ScopedSetting registers_{"NCCL_GRAPH_REGISTER", "1"};
  ScopedSetting simple_{"NCCL_PROTO", "Simple"};  // zero copy replaces only Simple variants
  ScopedSetting blocks_{"NCCL_MAX_CTAS", "4"};    // and only with enough bytes for each block
};

TEST_F(GraphRegistration, ReplaysTakeZeroCopyAndEagerCallsDoNot) {
  for (const bool enabled : {true, false}) {
    const ScopedSetting setting("NCCL_GRAPH_REGISTER", enabled ? "1" : "0");
    const auto taken = zero_copies_in([] {
      const TestComm world(2);
      const auto data = ascending_arrays(2, kCount, 1);
      const auto graphs = capture_sums(world, data);
      replay(world, graphs);
      world.each([&](int rank) { EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank))); });
      replay(world, graphs);
      expect_all(world, data, 12);
    });
    EXPECT_THAT(taken, ::testing::ElementsAre(enabled, false, enabled));
  }
}

TEST_F(GraphRegistration, IsOffByDefault) {
  const ScopedSetting unset("NCCL_GRAPH_REGISTER", "");
  const TestComm world(4);
  const auto data = ascending_arrays(4, kCount, 1);
  const auto graphs = capture_sums(world, data);
  EXPECT_EQ(world.dump_value(0, "graphRegistrations"), "0");
  world.each([&](int rank) { graphs[rank](world.stream(rank)); });
  expect_all(world, data, 10);
}

TEST_F(GraphRegistration, LastsAsLongAsTheLastExecutableGraph) {
  const TestComm world(4);
  const auto data = ascending_arrays(4, kCount, 1);
  auto first = capture_sums(world, data);
  auto second = capture_sums(world, data);
  EXPECT_EQ(world.dump_value(0, "registrations"), "0");
  replay(world, first);
  first.clear();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_EQ(world.dump_value(0, "graphRegistrations"), "1");
  replay(world, second);
  expect_all(world, data, 40);
  second.clear();
  EXPECT_TRUE(eventually([&] { return world.dump_value(0, "graphRegistrations") == "0"; }));
}

TEST_F(GraphRegistration, LastsUntilALaunchHasEnded) {
  const TestComm world(2);
  const auto data = ascending_arrays(2, kCount, 1);
  auto graphs = capture_sums(world, data);
  graphs[0](world.stream(0));
  std::jthread destroyer([&] { graphs[0] = nullptr; });
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  EXPECT_EQ(world.dump_value(0, "graphRegistrations"), "1");
  graphs[1](world.stream(1));
  destroyer.join();
  expect_all(world, data, 3);
}

TEST_F(GraphRegistration, OnlySomeRanksMayCapture) {
  const TestComm world(4);
  const auto data = ascending_arrays(4, kCount, 1);
  const std::array graphs{capture_sum(world, 0, data[0]), capture_sum(world, 1, data[1])};
  for (const int expected : {10, 40}) {
    for (int rank = 0; rank < 2; ++rank) graphs.at(rank)(world.stream(rank));
    world.each([&](int rank) {
      if (rank < 2) return;
      EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
    });
    expect_all(world, data, expected);
  }
}

TEST_F(GraphRegistration, ARankMayCaptureWhileItsPeerReplays) {
  const TestComm world(2);
  const auto data = ascending_arrays(2, kCount, 1);
  const harness::Graph early = capture_sum(world, 0, data[0]);
  for (int launch = 0; launch < 3; ++launch) early(world.stream(0));
  std::this_thread::sleep_for(std::chrono::seconds(2));
  const harness::Graph late = capture_sum(world, 1, data[1]);
  EXPECT_EQ(world.dump_value(1, "graphRegistrations"), "1");
  for (int launch = 0; launch < 3; ++launch) late(world.stream(1));
  expect_all(world, data, 12);
}

TEST_F(GraphRegistration, SurvivesASuspensionAndAGraphMayOutliveItsCommunicator) {
  const auto data = ascending_arrays(2, kCount, 1);
  std::vector<harness::Graph> graphs;
  const TestComm world(2);
  graphs = capture_sums(world, data);
  replay(world, graphs);
  world.each([&](int rank) {
    EXPECT_OK(ncclCommSuspend(world.comm(rank), NCCL_SUSPEND_MEM));
    EXPECT_OK(ncclCommResume(world.comm(rank)));
  });
  replay(world, graphs);
  expect_all(world, data, 6);
}

TEST_F(GraphRegistration, AProcessMayCaptureWhileItsPeerReplays) {
  const auto taken = zero_copies_in([] {
    const auto data = ascending_arrays(1, kCount, 1);
    const ncclUniqueId id = new_id();
    RankProcess peer(id, 1, 2, {"bulk-replay", "destroy"});
    const TestComm world(join_without(id, 1, 2));
    std::this_thread::sleep_for(std::chrono::seconds(2));
    replay_with_peer(world, capture_sum(world, 0, data[0]), peer);
    expect_all(world, data, 1);
  });
  EXPECT_THAT(taken, ::testing::ElementsAre(true));
}

TEST_F(GraphRegistration, APeerMayDestroyItsGraphDuringACapture) {
  const auto data = ascending_arrays(1, kCount, 1);
  const ncclUniqueId id = new_id();
  RankProcess peer(id, 1, 2, {"bulk-replay", "wait", "destroy"});
  const TestComm world(join_without(id, 1, 2));
  const harness::Graph graph = capture_sum(world, 0, data[0]);
  const harness::Stream other = harness::create_stream();
  graph(world.stream(0));
  harness::begin_capture(other.get());
  std::this_thread::sleep_for(std::chrono::seconds(2));  // this process unmaps the peer's buffer meanwhile
  EXPECT_OK(sum(data[0], world.comm(0), other.get()));
  EXPECT_NO_THROW(harness::end_capture(other.get()));
  expect_all(world, data, 1);
  peer.release();
  EXPECT_EQ(peer.await(), ncclSuccess);
}

// The peer opens one IPC handle twice, and closes it once.
TEST_F(GraphRegistration, OutlastsAnExplicitRegistrationOfTheSameMemory) {
  const auto taken = zero_copies_in([] {
    const auto data = ascending_arrays(1, kCount, 1);
    const ncclUniqueId id = new_id();
    RankProcess peer(id, 1, 2, {"wait", "bulk-replay", "destroy"});
    const TestComm world(join_without(id, 1, 2));
    const harness::Graph graph = capture_sum(world, 0, data[0]);
    void* handle = nullptr;
    ASSERT_OK(ncclCommRegister(world.comm(0), data[0].data(), kCount * sizeof(int), &handle));
    capture_sum(world, 0, data[0]);
    ASSERT_OK(ncclCommDeregister(world.comm(0), handle));
    replay_with_peer(world, graph, peer);
    expect_all(world, data, 1);
  });
  EXPECT_THAT(taken, ::testing::ElementsAre(true));
}

TEST_F(GraphRegistration, APeerProcessReleasesTheMemory) {
  constexpr std::int64_t kBytes = 64 << 20;
  const ncclUniqueId id = new_id();
  RankProcess peer(id, 1, 2, {"wait", "destroy"});
  const TestComm world(join_without(id, 1, 2));
  const std::int64_t before = spare_bytes();
  for (int cycle = 0; cycle < 100; ++cycle) {
    const harness::Buffer memory = harness::allocate(kBytes);
    harness::begin_capture(world.stream(0));
    EXPECT_OK(
        ncclAllReduce(memory.get(), memory.get(), kCount, ncclInt, ncclSum, world.comm(0), world.stream(0)));
    EXPECT_NE(world.dump_value(0, "graphRegistrations"), "0") << "cycle " << cycle;
    harness::end_capture(world.stream(0));
  }
  EXPECT_TRUE(eventually([&] { return spare_bytes() > before - kBytes / 2; }));
  peer.release();
  EXPECT_EQ(peer.await(), ncclSuccess);
}

}  // namespace
}  // namespace tutti::test
