// Batches (tutti/batch.h): launching as a graph or call by call, rebinding, and misuse.
#include <tutti/batch.h>

#include <array>
#include <thread>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using Words = Array<std::uint32_t>;

using Batches = DeviceTest;

/// One rank's batch: twice, add 1 to a buffer and take the maximum over the ranks.
class CountingBatch {
 public:
  enum class Slowdown : std::uint8_t { kNone, kSlowGraph, kSlowLaunches };

  CountingBatch(const TestComm& world, int rank, const Words& words, Slowdown slowdown = Slowdown::kNone)
      : comm_(world.comm(rank)), stream_(world.stream(rank)), slowdown_(slowdown) {
    void* buffer = words.data();
    EXPECT_OK(tuttiBatchCreate(&batch, comm_, body, this, &buffer, 1));
  }
  CountingBatch(const CountingBatch&) = delete;
  CountingBatch& operator=(const CountingBatch&) = delete;
  ~CountingBatch() { EXPECT_OK(tuttiBatchDestroy(batch)); }

  void launch(int times = 1) const {
    for (int i = 0; i < times; ++i) EXPECT_OK(tuttiBatchLaunch(batch, stream_));
  }

  void launch_on(const Words& words) const {
    void* buffer = words.data();
    EXPECT_OK(tuttiBatchRebind(batch, &buffer));
    launch();
  }

  [[nodiscard]] double stat(tuttiBatchStat_t which) const {
    double value = -2;
    harness::synchronize(stream_);
    EXPECT_OK(tuttiBatchGetStat(batch, which, &value));
    return value;
  }

  static ncclResult_t body(void* const* buffers, void* user, tuttiStream_t stream) {
    auto& self = *static_cast<CountingBatch*>(user);
    const bool recording = stream != self.stream_;
    const auto host_delay = [](void*) { std::this_thread::sleep_for(50ms); };
    if (self.slowdown_ == Slowdown::kSlowGraph && recording)
      harness::call_on_host(host_delay, nullptr, stream);
    if (self.slowdown_ == Slowdown::kSlowLaunches && !recording) host_delay(nullptr);
    ++self.enqueued;
    auto* words = static_cast<std::uint32_t*>(buffers[0]);
    ncclResult_t result = ncclSuccess;
    for (int i = 0; i < 2 && result == ncclSuccess; ++i) {
      harness::increment(words, stream);
      result = ncclAllReduce(words, words, harness::kIncremented, ncclUint32, ncclMax, self.comm_, stream);
    }
    return result;
  }

  tuttiBatch_t batch = nullptr;
  int enqueued = 0;

 private:
  ncclComm_t comm_;
  tuttiStream_t stream_;
  Slowdown slowdown_;
};

/// Makes `count` arrays, after launching the increment kernel once: a kernel is loaded at its first launch,
/// which may wait for the device.
std::vector<Words> warm_words(int count) {
  const Words scratch(harness::kIncremented, 0);
  harness::increment(scratch.data(), nullptr);
  EXPECT_THAT(scratch.read(), Each(1U));
  return ascending_arrays<std::uint32_t>(count, harness::kIncremented, 0);
}

TEST_F(Batches, RunOnceForEachLaunchWhateverThePath) {
  for (const char* path : {"auto", "graph", "plain"}) {
    const ScopedSetting setting("TUTTI_BATCH", path);
    const TestComm world(2);
    const std::vector<Words> words = warm_words(2);
    const std::array<CountingBatch, 2> batches{CountingBatch(world, 0, words[0]),
                                               CountingBatch(world, 1, words[1])};
    EXPECT_THAT(words[1].read(), Each(1U)) << "recording runs nothing";
    world.each([&](int rank) { batches.at(rank).launch(30); });
    ASSERT_OK(world.outcome(0));
    for (const Words& array : words) EXPECT_THAT(array.read(), Each(61U)) << path;
    if (path == std::string("auto")) continue;
    EXPECT_EQ(batches[0].enqueued, path == std::string("graph") ? 1 : 30);
    EXPECT_EQ(batches[0].stat(tuttiBatchUsesGraph), path == std::string("graph") ? 1 : 0);
  }
}

TEST_F(Batches, PeersMayMakeTheCallsOneByOne) {
  const TestComm world(2);
  const std::vector<Words> words = warm_words(2);
  std::array<CountingBatch, 2> batches{CountingBatch(world, 0, words[0]), CountingBatch(world, 1, words[1])};
  // Rank 1 starts with a kernel of its own, and two streams must not be first used at the same moment.
  const Words scratch(1, 0);
  harness::fill(reinterpret_cast<std::byte*>(scratch.data()), {}, 1, world.stream(1));
  world.each([&](int rank) {
    if (rank == 0) return batches[0].launch(20);
    void* buffer = words[1].data();
    for (int i = 0; i < 20; ++i) EXPECT_OK(CountingBatch::body(&buffer, &batches[1], world.stream(1)));
  });
  EXPECT_THAT(words[0].read(), Each(41U));
}

TEST_F(Batches, TakeThePathThatIsNotSlow) {
  for (const auto slowdown : {CountingBatch::Slowdown::kSlowGraph, CountingBatch::Slowdown::kSlowLaunches}) {
    const TestComm world(1);
    const std::vector<Words> words = warm_words(1);
    const CountingBatch batch(world, 0, words[0], slowdown);
    EXPECT_EQ(batch.stat(tuttiBatchUsesGraph), -1);
    batch.launch(12);
    const bool graph = slowdown == CountingBatch::Slowdown::kSlowLaunches;
    EXPECT_EQ(batch.stat(tuttiBatchUsesGraph), graph ? 1 : 0);
    EXPECT_GE(batch.stat(graph ? tuttiBatchPlainMicroseconds : tuttiBatchGraphMicroseconds), 45'000);

    const int before = batch.enqueued;
    batch.launch(5);
    EXPECT_EQ(batch.enqueued - before, graph ? 0 : 5);
    ASSERT_OK(world.outcome(0));
    EXPECT_THAT(words[0].read(), Each(34U));
  }
}

TEST_F(Batches, AreReboundWithoutBeingBuiltAgain) {
  const ScopedSetting setting("TUTTI_BATCH", "graph");
  const TestComm world(2);
  const std::array words{warm_words(10), warm_words(10)};
  const std::array<CountingBatch, 2> batches{CountingBatch(world, 0, words[0][0]),
                                             CountingBatch(world, 1, words[1][0])};
  world.each([&](int rank) {
    for (const Words& array : words.at(rank)) batches.at(rank).launch_on(array);
  });
  for (std::uint32_t i = 0; i < 10; ++i) EXPECT_THAT(words[0][i].read(), Each(i + 2));
  EXPECT_EQ(batches[0].stat(tuttiBatchGraphsBuilt), 1);
  EXPECT_EQ(batches[0].stat(tuttiBatchGraphsRebound), 9);
}

TEST_F(Batches, KeepABoundedNumberOfGraphsForBuffersThatComeBack) {
  const ScopedSetting setting("TUTTI_BATCH", "graph");
  const ScopedSetting cache("TUTTI_BATCH_CACHE", "3");
  const TestComm world(1);
  const std::vector<Words> words = warm_words(4);
  const CountingBatch batch(world, 0, words[0]);
  for (int i = 0; i < 6; ++i) batch.launch_on(words[i % 3]);
  const int settled = batch.enqueued;
  for (int i = 0; i < 9; ++i) batch.launch_on(words[i % 3]);
  EXPECT_EQ(batch.enqueued, settled);

  for (int i = 0; i < 12; ++i) batch.launch_on(words[i % 4]);
  EXPECT_EQ(batch.stat(tuttiBatchGraphsKept), 3);
  EXPECT_EQ(batch.stat(tuttiBatchGraphsBuilt), 3);
  EXPECT_THAT(words[0].read(), Each(16U));
  EXPECT_THAT(words[3].read(), Each(9U));
}

TEST_F(Batches, JoinACaptureThatIsUnderWay) {
  const ScopedSetting setting("TUTTI_BATCH", "graph");
  const TestComm world(1);
  const std::vector<Words> words = warm_words(1);
  const CountingBatch inner(world, 0, words[0]);
  const auto launch_inner = [](void* const*, void* batch, tuttiStream_t stream) {
    return tuttiBatchLaunch(static_cast<tuttiBatch_t>(batch), stream);
  };
  tuttiBatch_t outer = nullptr;
  ASSERT_OK(tuttiBatchCreate(&outer, world.comm(0), launch_inner, inner.batch, nullptr, 0));
  for (int i = 0; i < 3; ++i) ASSERT_OK(tuttiBatchLaunch(outer, world.stream(0)));
  ASSERT_OK(tuttiBatchDestroy(outer));
  ASSERT_OK(world.outcome(0));
  EXPECT_THAT(words[0].read(), Each(6U));
  if (!harness::kOnGpu) return;

  harness::begin_capture(world.stream(0));
  inner.launch(2);
  // A batch may be created and destroyed during a capture.
  static_cast<void>(CountingBatch(world, 0, words[0]));
  const harness::Graph graph = harness::end_capture(world.stream(0))();
  graph(world.stream(0));
  ASSERT_OK(world.outcome(0));
  EXPECT_THAT(words[0].read(), Each(10U));
}

TEST_F(Batches, RecordNothingThatDependsOnARegistration) {
  SKIP_ACROSS_HOSTS();
  const ScopedSetting debug("NCCL_DEBUG", "TRACE");
  const ScopedSetting subsystems("NCCL_DEBUG_SUBSYS", "COLL");
  const TestComm world(2);
  const Array<int> data(1 << 20, 1);
  void* handle = nullptr;
  ASSERT_OK(ncclCommRegister(world.comm(0), data.data(), data.size() * sizeof(int), &handle));
  const auto body = [](void* const* buffers, void* comm, tuttiStream_t stream) {
    return ncclAllReduce(buffers[0], buffers[0], 1 << 20, ncclInt, ncclSum, static_cast<ncclComm_t>(comm),
                         stream);
  };
  tuttiBatch_t batch = nullptr;
  void* buffer = data.data();
  EXPECT_THAT(
      output_of([&] { EXPECT_OK(tuttiBatchCreate(&batch, world.comm(0), body, world.comm(0), &buffer, 1)); }),
      ::testing::ContainsRegex("takes [a-z]+-shot-bulk"));
  EXPECT_OK(tuttiBatchDestroy(batch));
}

TEST_F(Batches, WorkOnTheNullStream) {
  const TestComm world(1);
  const std::vector<Words> words = warm_words(1);
  const CountingBatch batch(world, 0, words[0]);
  for (int i = 0; i < 15; ++i) ASSERT_OK(tuttiBatchLaunch(batch.batch, nullptr));
  EXPECT_THAT(words[0].read(), Each(30U));
}

TEST_F(Batches, RefuseMisuse) {
  const TestComm world(1);
  const std::vector<Words> words = warm_words(1);
  ncclComm_t comm = world.comm(0);
  tuttiBatch_t made = nullptr;
  const auto bad_call = [](void* const*, void* user, tuttiStream_t stream) {
    return ncclBcast(nullptr, 1, ncclInt, 7, static_cast<ncclComm_t>(user), stream);
  };
  const auto open_group = [](void* const*, void*, tuttiStream_t) { return ncclGroupStart(); };
  EXPECT_TRUE(
      failed_with(tuttiBatchCreate(&made, comm, bad_call, comm, nullptr, 0), ncclInvalidArgument, "root 7"));
  EXPECT_TRUE(failed_with(tuttiBatchCreate(&made, comm, open_group, comm, nullptr, 0), ncclInvalidUsage,
                          "group open"));
  EXPECT_TRUE(
      failed_with(tuttiBatchCreate(&made, comm, nullptr, comm, nullptr, 0), ncclInvalidArgument, "body"));
  EXPECT_TRUE(
      failed_with(tuttiBatchCreate(&made, comm, bad_call, comm, nullptr, 2), ncclInvalidArgument, "buffers"));
  EXPECT_EQ(made, nullptr);
  {
    const CountingBatch batch(world, 0, words[0]);
    made = batch.batch;
    ASSERT_OK(ncclGroupStart());
    EXPECT_TRUE(failed_with(tuttiBatchLaunch(made, world.stream(0)), ncclInvalidUsage, "group"));
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
    ASSERT_OK(ncclCommDestroy(comm));
    EXPECT_TRUE(
        failed_with(tuttiBatchLaunch(made, world.stream(0)), ncclInvalidArgument, "communicator has been"));
  }
  EXPECT_TRUE(
      failed_with(tuttiBatchLaunch(made, world.stream(0)), ncclInvalidArgument, "batch has been destroyed"));
  EXPECT_THAT(words[0].read(), Each(0U));
}

}  // namespace
}  // namespace tutti::test
