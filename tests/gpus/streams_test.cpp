// Graphs, and the corners in which HIP's events differ from CUDA's.

#include <tutti/batch.h>
#include <tutti/overlap.h>

#include <thread>

#include "backend/hip/calls.hpp"
#include "backend/hip/vendor.hpp"
#include "gpus/fixture.hpp"

namespace tutti::test {
namespace {

using ::testing::Each;

class Streams : public OnEachGpu {
 protected:
  static constexpr std::size_t kCount = 256;

  /// Makes `later` wait for `earlier`, in a capture too.
  static void join(hipStream_t earlier, hipStream_t later) {
    hipEvent_t event = nullptr;
    ASSERT_EQ(hipEventCreateWithFlags(&event, hipEventDisableTiming), hipSuccess);
    const backend::Owned<hipEvent_t, hipEventDestroy> owned(event);
    ASSERT_EQ(hipEventRecord(event, earlier), hipSuccess);
    ASSERT_EQ(hipStreamWaitEvent(later, event, 0), hipSuccess);
  }

  /// Captures what `enqueue(rank)` puts on each rank's stream.
  template <class Enqueue>
  static std::vector<harness::Graph> capture(const TestComm& world, Enqueue enqueue) {
    return world.on_each_device([&](int rank) {
      harness::begin_capture(world.stream(rank));
      enqueue(rank);
      return harness::end_capture(world.stream(rank))();
    });
  }

  static void replay(const TestComm& world, const std::vector<harness::Graph>& graphs) {
    world.each([&](int rank) { graphs[rank](world.stream(rank)); });
  }

  /// Checks `data`, from arrays_of(world, ..., 1), after `sums` in-place all-reduces.
  static void expect_sums(const TestComm& world, const std::vector<Array<int>>& data, int sums) {
    int expected = total_of(world);
    for (int i = 1; i < sums; ++i) expected *= world.size();
    for (int rank = 0; rank < world.size(); ++rank) {
      EXPECT_OK(world.outcome(rank));
      EXPECT_THAT(data[rank].read(), Each(expected));
    }
  }

  static Devices two_ranks() { return {{0, std::min(harness::device_count() - 1, 1)}}; }
  static std::vector<harness::Stream> more_streams(const TestComm& world) {
    return world.on_each_device([](int) { return harness::create_stream(); });
  }

 private:
  SmallStaging small_staging_;
};

TEST_F(Streams, ReplaysMixWithEagerCalls) {
  const TestComm world(all_gpus());
  const auto data = arrays_of(world, kCount, 1);
  const auto call = [&](int rank) { EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank))); };
  const auto graphs = capture(world, call);
  replay(world, graphs);
  world.each(call);
  replay(world, graphs);
  expect_sums(world, data, 3);
}

TEST_F(Streams, AReplayIsOrderedAgainstWorkOnAnotherStream) {
  const TestComm world(two_ranks());
  const auto data = arrays_of(world, kCount, 1);
  const auto others = more_streams(world);
  const auto twice = [&](int rank) {
    for (int call = 0; call < 2; ++call) EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
  };
  const std::array graphs{capture(world, twice), capture(world, twice)};
  world.each([&](int rank) {
    if (rank == 1)
      std::this_thread::sleep_for(std::chrono::milliseconds(100));  // so that rank 0 queues it all
    for (int round = 0; round < 2; ++round) {
      graphs[0][rank](world.stream(rank));
      EXPECT_OK(sum(data[rank], world.comm(rank), others[rank].get()));
      graphs[1][rank](world.stream(rank));
      graphs[0][rank](others[rank].get());
    }
    harness::synchronize(others[rank].get());
  });
  expect_sums(world, data, 14);
  EXPECT_THAT(world.dump_value(0, "recentCalls"), ::testing::Not(::testing::HasSubstr("collective ")))
      << "the host's numbers leave out replays";
}

TEST_F(Streams, ABatchRunsAsAGraph) {
  const ScopedSetting graph("TUTTI_BATCH", "graph");
  const TestComm world(two_ranks());
  const auto data = arrays_of(world, kCount, 1);
  const auto batches = world.on_each_device([&](int rank) {
    const auto body = [](void* const* buffers, void* comm, tuttiStream_t stream) {
      return ncclAllReduce(*buffers, *buffers, kCount, ncclInt, ncclSum, static_cast<ncclComm_t>(comm),
                           stream);
    };
    void* buffer = data[rank].data();
    tuttiBatch_t batch = nullptr;
    EXPECT_OK(tuttiBatchCreate(&batch, world.comm(rank), body, world.comm(rank), &buffer, 1));
    return batch;
  });
  world.each([&](int rank) {
    for (int launch = 0; launch < 3; ++launch) EXPECT_OK(tuttiBatchLaunch(batches[rank], world.stream(rank)));
  });
  expect_sums(world, data, 3);
  for (tuttiBatch_t batch : batches) EXPECT_OK(tuttiBatchDestroy(batch));
}

TEST_F(Streams, MayBeDestroyedBeforeTheCommunicator) {
  const TestComm world(two_ranks());
  const auto data = arrays_of(world, kCount, 1);
  auto streams = more_streams(world);
  world.each([&](int rank) {
    EXPECT_OK(sum(data[rank], world.comm(rank), streams[rank].get()));
    harness::synchronize(streams[rank].get());
  });
  streams.clear();
  for (int rank = 0; rank < world.size(); ++rank) EXPECT_OK(ncclCommFinalize(world.comm(rank)));
  expect_sums(world, data, 1);
}

TEST_F(Streams, ACallMayFollowOneOnTheLegacyStream) {
  const TestComm world(1);
  const Array<int> in(kCount, 1);
  const Array<int> out(kCount, 0);
  ASSERT_OK(ncclAllReduce(in.data(), out.data(), kCount, ncclInt, ncclSum, world.comm(0), hipStreamLegacy));
  ASSERT_OK(ncclAllReduce(out.data(), in.data(), kCount, ncclInt, ncclSum, world.comm(0), world.stream(0)));
  ASSERT_OK(world.outcome(0));
  EXPECT_THAT(in.read(), Each(1));
}

TEST_F(Streams, TheStreamOfTheLastCallMayBeCapturingSomethingElse) {
  const TestComm world(two_ranks());
  const auto data = arrays_of(world, kCount, 1);
  const auto others = more_streams(world);
  world.each([&](int rank) { EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank))); });
  const auto graphs = capture(world, [&](int rank) {
    EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
    void* handle = nullptr;  // PyTorch's allocator does this in the middle of a capture
    EXPECT_OK(ncclCommRegister(world.comm(rank), data[rank].data(), sizeof(int), &handle));
    EXPECT_OK(ncclCommDeregister(world.comm(rank), handle));
  });
  world.each([&](int rank) {
    harness::begin_capture(world.stream(rank));
    EXPECT_OK(sum(data[rank], world.comm(rank), others[rank].get()));
    harness::end_capture(world.stream(rank));
  });
  for (const harness::Stream& other : others) harness::synchronize(other.get());
  replay(world, graphs);
  expect_sums(world, data, 3);
}

TEST_F(Streams, CallsMayAlternateBetweenTwoForksOfACapture) {
  const TestComm world(two_ranks());
  const auto data = arrays_of(world, kCount, 1);
  const std::array forks{more_streams(world), more_streams(world)};
  replay(world, capture(world, [&](int rank) {
           for (const auto& fork : forks) join(world.stream(rank), fork[rank].get());
           for (int call = 0; call < 3; ++call)
             EXPECT_OK(sum(data[rank], world.comm(rank), forks.at(call % 2)[rank].get()));
           for (const auto& fork : forks) join(fork[rank].get(), world.stream(rank));
         }));
  expect_sums(world, data, 3);
}

// PyTorch captures its collectives on a forked stream, and the overlap forks again. The GEMM is a no-op.
TEST_F(Streams, AnOverlapMayBeCapturedTwiceAndOnAFork) {
  const TestComm world(two_ranks());
  const auto data = arrays_of(world, 64 * kCount, 1);
  const auto forks = more_streams(world);
  const auto args_of = [&](int rank) {
    return tuttiOverlapArgs_t{.gemm = [](const tuttiRows_t*, void*, tuttiStream_t) { return ncclSuccess; },
                              .matrix = data[rank].data()};
  };
  std::vector<tuttiOverlap_t> overlaps(world.size());
  world.each([&](int rank) {
    const tuttiOverlapConfig_t config{tuttiGemmAllReduce, 64, kCount, ncclInt, 2, 1, TUTTI_OVERLAP_GRAPHS};
    const tuttiOverlapArgs_t args = args_of(rank);
    EXPECT_OK(tuttiOverlapCreate(&overlaps[rank], world.comm(rank), &config, &args, world.stream(rank)));
  });
  for (int rank = 0; rank < world.size(); ++rank) data[rank].write(std::vector(64 * kCount, 1 + rank));
  for (const bool forked : {false, true}) {
    replay(world, capture(world, [&](int rank) {
             const tuttiOverlapArgs_t args = args_of(rank);
             if (forked) join(world.stream(rank), forks[rank].get());
             EXPECT_OK(
                 tuttiOverlapLaunch(overlaps[rank], &args, forked ? forks[rank].get() : world.stream(rank)));
             if (forked) join(forks[rank].get(), world.stream(rank));
           }));
  }
  expect_sums(world, data, 2);
  for (tuttiOverlap_t overlap : overlaps) EXPECT_OK(tuttiOverlapDestroy(overlap));
}

// A watchdog deregisters before it aborts.
TEST_F(Streams, DeregistrationDoesNotWaitForAThreadThatFinalizes) {
  const TestComm world(two_ranks());
  const auto data = arrays_of(world, kCount, 1);
  void* handle = nullptr;
  ASSERT_OK(ncclCommRegister(world.comm(0), data[0].data(), sizeof(int), &handle));
  ASSERT_OK(sum(data[0], world.comm(0), world.stream(0)));
  std::jthread finalizer([&] { EXPECT_OK(ncclCommFinalize(world.comm(0))); });
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_OK(ncclCommDeregister(world.comm(0), handle));
  // Too late if deregistration blocked until the timeout.
  EXPECT_OK(sum(data[1], world.comm(1), world.stream(1)));
  finalizer.join();
  expect_sums(world, data, 1);
}

#if TUTTI_BACKEND_NVIDIA
TEST_F(Streams, AThreadWithoutAContextIsLeftWithout) {
  const auto context = [] {
    CUcontext current = nullptr;
    backend::vendor::find_in_driver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent")(&current);
    return current;
  };
  std::jthread([&] {
    ASSERT_TRUE(backend::vendor::push_context(0));
    EXPECT_THAT(Array(kCount, 7).read(), Each(7));
    EXPECT_FALSE(backend::vendor::push_context(0)) << "it has one";
    backend::vendor::pop_context(0);
    EXPECT_EQ(context(), nullptr);
  }).join();
}
#endif

}  // namespace
}  // namespace tutti::test
