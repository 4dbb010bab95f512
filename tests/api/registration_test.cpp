// Registered buffers. The simulator shows that nothing is staged, and mpi_tests covers processes.

#include <sys/mman.h>

#include <csignal>

#include "support/faults.hpp"
#include "support/spare_memory.hpp"

namespace tutti::test {
namespace {

using Registration = DeviceTest;

TEST_F(Registration, ResultsAreTheSameWhicheverRanksHaveRegistered) {
  const ScopedSetting protocol("NCCL_PROTO", "Simple");
  const ScopedSetting blocks("NCCL_MAX_CTAS", "3");
  const ScopedSetting slots("NCCL_BUFFSIZE", "262144");  // so that rounds follow a restart
  for (const int ranks : kSanitized ? std::vector{3} : std::vector{2, 4, 5}) {
    std::vector<Scenario> scenarios;
    const auto add = [&](const Case& call, bool misaligned) {
      for (const bool in_place : {false, true})
        scenarios.push_back({call, in_place, misaligned, false, scenarios.size()});
    };
    for (const Pattern pattern : kCollectives) {
      for (const std::size_t count : {8, 1'001, 30'000}) {
        add({pattern, count, ncclDouble, ncclSum, has_root(pattern) ? 1 : 0, ranks}, count == 1'001);
      }
      add({pattern, 20'000, ncclFloat, ncclSum, has_root(pattern) ? 1 : 0, ranks}, !reduces(pattern));
    }
    for (int i = 0; i < ncclNumTypes * (harness::kMulSum + 1); ++i) {
      add({Pattern::kAllReduce, 320, static_cast<ncclDataType_t>(i % ncclNumTypes),
           static_cast<ncclRedOp_t>(i / ncclNumTypes), 0, ranks},
          false);
    }
    TestComm world(ranks);
    for (const unsigned registering : {~0U, 1U, ~1U})
      EXPECT_TRUE(world.run(scenarios, registering)) << registering;
  }
}

TEST_F(Registration, OnlyWhatLiesWithinABufferIsOffered) {
  SKIP_ACROSS_HOSTS();
  const ScopedSetting debug("NCCL_DEBUG", "TRACE");
  constexpr std::size_t kCount = 1 << 20;
  const TestComm world(2);
  const auto data = ascending_arrays(2, 2 * kCount, 1);
  std::array<void*, 2> handles{};
  const auto offers = [&](std::size_t at) {
    const std::string log = output_of([&] {
      world.each([&](int rank) {
        int* part = data[rank].data() + at;
        EXPECT_OK(ncclAllReduce(part, part, kCount, ncclInt, ncclMax, world.comm(rank), world.stream(rank)));
      });
    });
    return log.find("zero-copy") != std::string::npos;
  };
  for (const int rank : {0, 1}) {
    ASSERT_OK(ncclCommRegister(world.comm(rank), data[rank].data() + 16, (kCount + 16) * sizeof(int),
                               &handles.at(rank)));
  }
  EXPECT_THAT((std::array{offers(0), offers(16), offers(32), offers(48)}),
              ::testing::ElementsAre(false, true, true, false));
  for (const int rank : {0, 1}) ASSERT_OK(ncclCommDeregister(world.comm(rank), handles.at(rank)));
  EXPECT_FALSE(offers(16));
}

TEST_F(Registration, AGraphWorksAfterDeregistration) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  const TestComm world(2);
  const auto data = ascending_arrays(2, 1 << 20, 1);
  std::array<void*, 2> handles{};
  std::vector<harness::Graph> graphs;
  for (const int rank : {0, 1}) {
    ASSERT_OK(ncclCommRegister(world.comm(rank), data[rank].data(), data[rank].size() * sizeof(int),
                               &handles.at(rank)));
    harness::begin_capture(world.stream(rank));
    ASSERT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
    graphs.push_back(harness::end_capture(world.stream(rank))());
  }
  for (const int expected : {3, 6, 12}) {
    for (const int rank : {0, 1}) graphs[rank](world.stream(rank));
    for (const int rank : {0, 1}) ASSERT_OK(world.outcome(rank));
    EXPECT_TRUE(data[0].read() == std::vector(data[0].size(), expected));
    ASSERT_OK(ncclCommDeregister(world.comm(expected % 2), std::exchange(handles.at(expected % 2), nullptr)));
  }
}

TEST_F(Registration, ALatePeerLeavesTheBufferOfAnAbortedRankAlone) {
  const TestComm world(2);
  const auto data = ascending_arrays(2, 1 << 20, 1);
  std::array<void*, 2> handles{};
  for (const int rank : {0, 1}) {
    ASSERT_OK(ncclCommRegister(world.comm(rank), data[rank].data(), data[rank].size() * sizeof(int),
                               &handles.at(rank)));
  }
  ASSERT_OK(sum(data[0], world.comm(0), world.stream(0)));
  // PyTorch's watchdog does this. If deregistration waited for the kernel, the kernel would time out.
  EXPECT_OK(ncclCommDeregister(world.comm(0), handles[0]));
  EXPECT_OK(world.pending_error(0));
  ASSERT_OK(ncclCommAbort(world.comm(0)));
  harness::synchronize(world.stream(0));
  data[0].write(std::vector(data[0].size(), 1));

  sum(data[1], world.comm(1), world.stream(1));
  EXPECT_EQ(world.outcome(1), ncclRemoteError);
  EXPECT_TRUE(data[0].read() == std::vector(data[0].size(), 1));
}

/// Pauses the first thread that touches `page` for two seconds, as a debugger might.
class Breakpoint {
 public:
  explicit Breakpoint(void* page) {
    page_ = page;
    struct sigaction action{};
    action.sa_handler = [](int) {
      hit = true;
      sleep(2);
      mprotect(page_, 1, PROT_READ | PROT_WRITE);
    };
    sigaction(SIGSEGV, &action, &before_);
    mprotect(page, 1, PROT_NONE);
  }
  Breakpoint(const Breakpoint&) = delete;
  Breakpoint& operator=(const Breakpoint&) = delete;
  ~Breakpoint() { sigaction(SIGSEGV, &before_, nullptr); }

  static inline std::atomic<bool> hit;

 private:
  static inline std::atomic<void*> page_;
  struct sigaction before_{};
};

TEST_F(Registration, NoPeerWritesOnceAnAbortedRanksStreamHasDrained) {
  SKIP_ACROSS_HOSTS();
  if (harness::kOnGpu) GTEST_SKIP() << "needs a kernel that it can stop";
  constexpr std::size_t kCount = 1 << 20;
  const TestComm world(2);
  const auto data = ascending_arrays(2, kCount, 1);
  std::array<void*, 2> handles{};
  for (const int rank : {0, 1})
    ASSERT_OK(ncclCommRegister(world.comm(rank), data[rank].data(), kCount * sizeof(int), &handles.at(rank)));
  const Breakpoint in_slice_of_rank_1(data[1].data() + kCount / 4 * 3);
  for (const int rank : {0, 1}) ASSERT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
  ASSERT_TRUE(eventually([] { return Breakpoint::hit.load(); }));

  ASSERT_OK(ncclCommAbort(world.comm(0)));
  harness::synchronize(world.stream(0));
  data[0].write(std::vector(kCount, 7));
  harness::synchronize(world.stream(1));
  EXPECT_EQ(std::ranges::count(data[0].read(), 7), kCount);
}

TEST_F(Registration, NoGpuWritesOnceAnAbortedRanksStreamHasDrained) {
  SKIP_ACROSS_HOSTS();
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  // With one block and an odd address, rank 1 takes long to write its part. The root has nothing to copy.
  constexpr std::size_t kBytes = (std::size_t{128} << 20) + 1;
  const TestComm world = world_with("NCCL_MAX_CTAS", "1", 2);
  const std::array buffers{harness::allocate_shareable(2 * kBytes), harness::allocate_shareable(kBytes)};
  std::byte* const output = buffers[0].get();
  harness::fill(output, std::byte{0}, 2 * kBytes, nullptr);
  harness::fill(buffers[1].get(), std::byte{1}, kBytes, nullptr);
  const auto output_at = [&](std::size_t offset) {
    std::byte value{};
    harness::copy(&value, output + offset, 1, nullptr);
    return value;
  };
  for (const int rank : {0, 1}) {
    void* handle = nullptr;
    ASSERT_OK(ncclCommRegister(world.comm(rank), buffers.at(rank).get(), (2 - rank) * kBytes, &handle));
  }
  for (const int rank : {0, 1})
    ASSERT_OK(ncclGather(buffers.at(rank).get(), output, kBytes, ncclUint8, 0, world.comm(rank),
                         world.stream(rank)));
  ASSERT_TRUE(eventually([&] { return output_at(kBytes) == std::byte{1}; }));

  ASSERT_OK(ncclGroupStart());  // puts off the frees, which would wait for rank 1
  EXPECT_OK(ncclCommAbort(world.comm(0)));
  harness::synchronize(world.stream(0));
  const std::byte reused{7};
  harness::copy(output + 2 * kBytes - 1, &reused, 1, nullptr);
  ASSERT_OK(ncclGroupEnd());
  harness::synchronize(world.stream(1));
  EXPECT_EQ(output_at(2 * kBytes - 1), reused);
}

TEST_F(Registration, NeedsNoProgressFromPeers) {
  SKIP_ACROSS_HOSTS();
  const ScopedSetting debug("NCCL_DEBUG", "INFO");
  const ncclUniqueId id = new_id();
  RankProcess peer(id, 1, 2, {"wait", "destroy"});
  const TestComm world(join_without(id, 1, 2));
  const Array<int> data(1 << 20, 1);
  peer.signal(SIGSTOP);
  void* handle = nullptr;
  EXPECT_THAT(
      output_of([&] { EXPECT_OK(ncclCommRegister(world.comm(0), data.data(), sizeof(int), &handle)); }),
      ::testing::HasSubstr("for zero copy"));
  peer.signal(SIGCONT);
  peer.release();
  peer.await();
}

TEST_F(Registration, MemoryIsFreedAfterDeregistrationWithACallQueued) {
  SKIP_ACROSS_HOSTS();
  constexpr std::int64_t kBytes = 256 << 20;
  const ncclUniqueId id = new_id();
  RankProcess peer(id, 1, 2, {"late-bulk-sum", "wait", "destroy"});
  const TestComm world(join_without(id, 1, 2));
  harness::Buffer memory = harness::allocate_shareable(kBytes);
  void* handle = nullptr;
  ASSERT_OK(ncclCommRegister(world.comm(0), memory.get(), kBytes, &handle));
  ASSERT_OK(
      ncclAllReduce(memory.get(), memory.get(), 1 << 22, ncclUint8, ncclSum, world.comm(0), world.stream(0)));
  ASSERT_OK(ncclCommDeregister(world.comm(0), handle));
  ASSERT_OK(world.outcome(0));
  const std::int64_t before = spare_bytes();
  memory.reset();
  EXPECT_TRUE(eventually([&] { return spare_bytes() > before + kBytes / 2; }));
  peer.release();
  peer.await();
}

TEST_F(Registration, MoreBuffersThanRowsAreAccepted) {
  TestComm world(2);
  const Array<int> data(1100, 1);
  for (std::size_t i = 0; i < data.size(); ++i) {
    void* handle = nullptr;
    ASSERT_OK(ncclCommRegister(world.comm(0), data.data() + i, sizeof(int), &handle));
  }
  const Scenario large{{.count = 1 << 18, .ranks = 2}};
  EXPECT_TRUE(world.run({&large, 1}, ~0U));
}

TEST_F(Registration, BadHandlesAndPointersAreRefused) {
  const TestComm world(2);
  void* memory = nullptr;
  void* handle = nullptr;
  ASSERT_OK(ncclMemAlloc(&memory, 100));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory) % NCCL_WIN_REQUIRED_ALIGNMENT, 0);
  EXPECT_TRUE(failed_with(ncclCommRegister(world.comm(0), nullptr, 100, &handle), ncclInvalidArgument,
                          "buff is NULL"));
  ASSERT_OK(ncclCommRegister(world.comm(0), memory, 100, &handle));
  EXPECT_TRUE(failed_with(ncclCommDeregister(world.comm(1), handle), ncclInvalidArgument,
                          "not one that is registered"));
  EXPECT_OK(ncclCommDeregister(world.comm(0), handle));
  EXPECT_EQ(ncclCommDeregister(world.comm(0), handle), ncclInvalidArgument);
  EXPECT_OK(ncclMemFree(memory));
  EXPECT_TRUE(failed_with(ncclMemFree(memory), ncclInvalidArgument, "has been freed"));
  EXPECT_OK(ncclMemFree(nullptr));
}

}  // namespace
}  // namespace tutti::test
