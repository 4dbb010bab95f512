// Init with scarce resources (/dev/shm, descriptors, memory), and leaks of those resources.

#include <fmt/core.h>
#include <malloc.h>
#include <sys/mount.h>

#include <fstream>
#include <set>
#include <sstream>

#include "support/faults.hpp"
#include "support/namespaces.hpp"

namespace tutti::test {
namespace {

using Confinement = DeviceTest;
using Containers = KillingTest;

std::vector<std::string> lines_of(const char* path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

/// The permissions of each System V segment.
std::vector<std::string> segment_modes() {
  std::vector<std::string> modes;
  for (const std::string& line : lines_of("/proc/sysvipc/shm")) {
    std::string key;
    std::string id;
    std::string mode;
    if (std::istringstream(line) >> key >> id >> mode && key != "key") modes.push_back(mode);
  }
  return modes;
}

TEST_F(Containers, AFullDevShmIsNoObstacleAndAKillLeavesNothingBehind) {
  const ScopedSetting staged("NCCL_P2P_DISABLE", "1");
  const bool ran = in_namespaces(CLONE_NEWNS | CLONE_NEWIPC, [] {
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64k"), 0);
    ASSERT_FALSE(std::ofstream("/dev/shm/filler") << std::string(1 << 20, 'x') << std::flush);
    {
      const ncclUniqueId id = new_id();
      const RankProcess victim(id, 7, 8, {"sum", "wait"});
      const TestComm world(join_without(id, 7, 8));
      const auto data = ascending_arrays(7, 1000, 1);
      in_parallel(7, [&](int rank) {
        EXPECT_OK(final_result(world, rank, sum(data[rank], world.comm(rank), world.stream(rank))));
      });
      EXPECT_THAT(data[0].read(), ::testing::Each(28));
      EXPECT_THAT(segment_modes(), ::testing::AllOf(::testing::SizeIs(::testing::Ge(8)),
                                                    ::testing::Each(::testing::EndsWith("600"))));
    }
    EXPECT_TRUE(eventually([] { return segment_modes().empty(); }));
    EXPECT_EQ(count_entries("/dev/shm"), 1);
  });
  if (!ran) GTEST_SKIP() << "needs the right to make namespaces";
}

/// Raises rank 1's limit on the resource `what` until init succeeds. Returns rank 0's error messages.
std::set<std::string> raise_limit_until_init_works(const std::string& what, int start, int step) {
  std::set<std::string> messages;
  for (int amount = start; amount < start + 100 * step; amount += step) {
    const ncclUniqueId id = new_id();
    RankProcess remote(id, 1, 2, {fmt::format("{}={}", what, amount), "destroy"});
    ncclComm_t comm = nullptr;
    const ncclResult_t result = ncclCommInitRank(&comm, 2, id, 0);
    EXPECT_EQ(remote.await(), result == ncclSuccess ? ncclSuccess : ncclSystemError) << amount;
    if (result == ncclSuccess) {
      EXPECT_OK(ncclCommDestroy(comm));
      return messages;
    }
    // Rank 1 may exit before it reports the reason.
    EXPECT_TRUE(failed_with(result, ncclRemoteError, "rank 1 ")) << amount;
    messages.insert(ncclGetLastError(nullptr));
  }
  ADD_FAILURE() << "it never had enough";
  return messages;
}

TEST_F(Confinement, ARankThatRunsOutOfDescriptorsOrMemoryFailsInitOnAllRanks) {
  if (harness::kOnGpu || kSanitized) GTEST_SKIP() << "a GPU's runtime, or a sanitizer, would run out first";
  using ::testing::Contains;
  using ::testing::HasSubstr;
  EXPECT_THAT(raise_limit_until_init_works("descriptors", 1, 1), Contains(HasSubstr("Too many open files")));
  EXPECT_THAT(raise_limit_until_init_works("kilobytes", 512, 512),
              Contains(HasSubstr("Cannot allocate memory")));
}

TEST_F(Confinement, AFullGpuFailsInitButNotTheCollectives) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  const TestComm world(2);
  const auto data = ascending_arrays(2, 4'000'000, 1);
  std::vector<harness::Buffer> filler;
  for (std::size_t bytes = harness::free_device_memory().value_or(0); bytes >= 4096;) {
    try {
      filler.push_back(harness::allocate(bytes));
    } catch (const std::runtime_error&) {
      bytes /= 2;
    }
  }
  const std::array<int, 2> devices{};
  std::array<ncclComm_t, 2> comms{};
  EXPECT_TRUE(
      failed_with(ncclCommInitAll(comms.data(), 2, devices.data()), ncclUnhandledCudaError, "memory"));
  world.each([&](int rank) { EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank))); });
  filler.clear();
  EXPECT_TRUE(data[1].read() == std::vector(data[1].size(), 3));
}

TEST_F(Confinement, AGpuForWhichThereAreNoKernelsIsNamed) {
  if (!TUTTI_TEST_WITHOUT_PTX) GTEST_SKIP() << "needs an NVIDIA build whose architectures all end in -real";
  const ncclUniqueId id = new_id();
  const ScopedSetting ptx_only("CUDA_FORCE_PTX_JIT", "1");  // a new process then takes nothing but PTX
  RankProcess remote(id, 1, 2, {"destroy"});
  ncclComm_t comm = nullptr;
  EXPECT_TRUE(failed_with(ncclCommInitRank(&comm, 2, id, 0), ncclRemoteError, "Tutti was built for sm_"));
  EXPECT_EQ(remote.await(), ncclUnhandledCudaError);
}

struct Footprint {
  std::ptrdiff_t descriptors = count_entries("/proc/self/fd");
  std::ptrdiff_t threads = count_entries("/proc/self/task");
  std::size_t segments = std::ranges::count_if(lines_of("/proc/self/maps"), [](const std::string& line) {
    return line.find("SYSV") != std::string::npos;
  });
  std::size_t mappings = lines_of("/proc/self/maps").size();
  std::size_t heap = mallinfo2().uordblks;
  std::size_t free_on_gpu = harness::free_device_memory().value_or(0);

  [[nodiscard]] std::string text() const {
    return fmt::format(
        "{} descriptors, {} threads, {} segments, {} mappings, {} bytes of heap, {} free on the GPU",
        descriptors, threads, segments, mappings, heap, free_on_gpu);
  }
};

TEST_F(Confinement, CommunicatorsShareOneThreadAndAFewDescriptorsWhichEndWithTheLast) {
  if (harness::kOnGpu)
    GTEST_SKIP() << "needs the host back end: a GPU's runtime has threads and descriptors too";
  std::thread([] {}).join();  // ThreadSanitizer starts a thread of its own with the first
  const Footprint before;
  const auto comes_down_to = [&](int threads, int descriptors) {
    const bool reached = eventually([&] {
      const Footprint now;
      return now.threads <= before.threads + threads && now.descriptors <= before.descriptors + descriptors;
    });
    return ::testing::AssertionResult(reached) << Footprint{}.text() << "; at first " << before.text();
  };
  std::vector<ncclComm_t> comms;
  for (int number = 0; number < 100; ++number)
    std::ranges::copy(join_without(new_id(), -1, 2), std::back_inserter(comms));
  // The eventfd, the listening socket and its spare, and both ends of a few connections: ranks make their own
  // until the first has been accepted.
  EXPECT_TRUE(comes_down_to(1, 3 + 2 * 10));
  for (ncclComm_t comm : comms) EXPECT_OK(ncclCommDestroy(comm));
  EXPECT_TRUE(comes_down_to(0, 0));
}

// The environment variable CYCLES sets the number of cycles.
TEST_F(Confinement, CyclesOfInitSplitReduceAndDestroyOrAbortLeakNothing) {
  const auto data = ascending_arrays(2, 100, 0);
  const auto cycle = [&](std::uint64_t number) {
    const ScopedSetting staged("NCCL_P2P_DISABLE", number % 4 < 2 ? "0" : "1");
    const TestComm parent(2);
    std::vector<ncclComm_t> made(2);
    parent.each([&](int rank) {
      EXPECT_OK(ncclCommSplit(parent.comm(rank), 0, -rank, &made[rank], nullptr));
      EXPECT_OK(sum(data[rank], made[rank], parent.stream(rank)));
    });
    for (ncclComm_t comm : {made[0], parent.comm(1), made[1], parent.comm(0)}) {
      EXPECT_OK(number % 2 == 0 ? ncclCommDestroy(comm) : ncclCommAbort(comm));
    }
  };
  for (int number = 0; number < 40; ++number) cycle(number);  // the allocators' caches fill
  const Footprint before;
  const std::uint64_t cycles = env_or("CYCLES", harness::kOnGpu || kSanitized ? 100 : 1000);
  for (std::uint64_t number = 0; number < cycles && !HasFailure(); ++number) cycle(number);

  Footprint after;
  EXPECT_TRUE(eventually([&] {  // the last rendezvous may still be closing
    const Footprint now;
    after = now;
    return after.descriptors <= before.descriptors && after.threads <= before.threads &&
           after.segments <= before.segments && after.free_on_gpu >= before.free_on_gpu &&
           (kSanitized || (after.mappings <= before.mappings + 20 && after.heap <= before.heap + 32 * 1024));
  })) << before.text()
      << "\nbecame " << after.text();
  RecordProperty("before", before.text());
  RecordProperty("after", after.text());
}

}  // namespace
}  // namespace tutti::test
