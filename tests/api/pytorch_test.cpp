// The calls that PyTorch's nccl2 back end makes, in its order, and the later functions that PyTorch binds.

#include <rccl/later.h>

#include <thread>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using PyTorch = DeviceTest;

/// ncclConfig_t as NCCL 2.32 lays it out: five more fields than Tutti's header has.
struct Config232 {
  Config232() {
    known.size = sizeof *this;
    known.version = NCCL_VERSION(2, 32, 3);
    known.commName = "default_pg";
  }

  ncclConfig_t known = NCCL_CONFIG_INITIALIZER;
  std::array<int, 5> later{INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN};
};

TEST_F(PyTorch, TheCallsOfNccl2WorkInItsOrder) {
  constexpr int kRanks = 2;
  constexpr std::size_t kPart = 1 << 16;  // tensors are parts of one segment of the caching allocator
  const auto segments = ascending_arrays(kRanks, 16 * kPart, 1);
  const auto late_segments = ascending_arrays(kRanks, kPart, 10);
  const std::array streams{harness::create_stream(), harness::create_stream()};
  const ncclUniqueId id = new_id();

  in_parallel(kRanks, [&](int rank) {
    harness::use_device(0);
    tuttiStream_t stream = streams.at(rank).get();
    const auto tensor = [&](std::size_t part) { return segments[rank].data() + part * kPart; };
    Config232 config;
    ncclComm_t comm = nullptr;
    int answer = -1;
    ASSERT_OK(ncclCommInitRankConfig(&comm, kRanks, id, rank, &config.known));
    EXPECT_OK(ncclCommUserRank(comm, &answer));
    EXPECT_EQ(answer, rank);
    EXPECT_OK(ncclCommCount(comm, &answer));
    EXPECT_EQ(answer, kRanks);
    std::jthread watchdog([comm](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        ncclResult_t state = ncclSuccess;
        EXPECT_OK(ncclCommGetAsyncError(comm, &state));
        EXPECT_OK(state);
      }
    });
    std::array<void*, 2> handles{};
    EXPECT_OK(ncclCommRegister(comm, tensor(0), 16 * kPart * sizeof(int), handles.data()));

    const ncclCollConfig_t call = NCCL_COLLCONFIG_INITIALIZER;
    EXPECT_OK(ncclAllReduceConfig(tensor(0), tensor(0), kPart, ncclInt, ncclSum, comm, stream, &call));
    EXPECT_OK(ncclBroadcastConfig(tensor(1), tensor(1), kPart, ncclInt, 1, comm, stream, &call));
    EXPECT_OK(ncclReduceConfig(tensor(2), tensor(2), kPart, ncclInt, ncclSum, 1, comm, stream, nullptr));
    EXPECT_OK(ncclAllGatherConfig(tensor(3), tensor(4), kPart, ncclInt, comm, stream, &call));
    EXPECT_OK(ncclReduceScatterConfig(tensor(4), tensor(6), kPart, ncclInt, ncclSum, comm, stream, &call));
    EXPECT_OK(ncclAlltoAllConfig(tensor(4), tensor(7), kPart, ncclInt, comm, stream, &call));
    EXPECT_OK(ncclGatherConfig(tensor(6), tensor(9), kPart, ncclInt, 0, comm, stream, &call));
    EXPECT_OK(ncclScatterConfig(tensor(9), tensor(11), kPart, ncclInt, 0, comm, stream, &call));

    // The allocator's hook registers a new segment from any thread, while work is queued.
    int* const late = late_segments[rank].data();
    std::jthread([&] { EXPECT_OK(ncclCommRegister(comm, late, kPart * sizeof(int), &handles[1])); }).join();
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(ncclSend(late, kPart, ncclInt, 1 - rank, comm, stream));
    EXPECT_OK(ncclRecv(tensor(12), kPart, ncclInt, 1 - rank, comm, stream));
    EXPECT_OK(ncclGroupEnd());

    ncclComm_t child = nullptr;
    EXPECT_OK(ncclCommSplit(comm, 0, -rank, &child, &config.known));
    EXPECT_OK(ncclBcast(tensor(13), kPart, ncclInt, 0, child, stream));
    harness::synchronize(stream);

    watchdog.request_stop();
    watchdog.join();
    for (void* handle : handles) EXPECT_OK(ncclCommDeregister(comm, handle));
    EXPECT_OK(ncclCommDestroy(child));
    EXPECT_OK(ncclCommDestroy(comm));
  });

  const std::array<std::array<int, 16>, kRanks> expected{
      {{3, 2, 1, 1, 1, 2, 2, 1, 1, 2, 4, 2, 11, 2, 1, 1}, {3, 2, 3, 2, 1, 2, 4, 2, 2, 2, 2, 4, 10, 2, 2, 2}}};
  for (int rank = 0; rank < kRanks; ++rank) {
    std::vector<int> values;
    for (const int value : expected.at(rank)) values.insert(values.end(), kPart, value);
    EXPECT_TRUE(segments[rank].read() == values) << "rank " << rank;
  }
}

TEST_F(PyTorch, ACallsConfigLimitsItsBlocks) {
  SKIP_ACROSS_HOSTS();
  const ScopedSetting blocks("NCCL_MAX_CTAS", "4");
  const ScopedSetting debug("NCCL_DEBUG", "INFO");
  const TestComm world(2);
  for (const std::size_t count : {1, 1 << 20}) {
    const auto data = ascending_arrays(2, count, 1);
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.maxCTAs = 1;
    const std::string log = output_of([&] {
      world.each([&](int rank) {  // only rank 0 groups its calls, which may then be fused
        if (rank == 0) ncclGroupStart();
        for (std::size_t half = 0; half < std::min<std::size_t>(count, 2); ++half) {
          int* const part = data[rank].data() + half * (count / 2);
          EXPECT_OK(ncclAllReduceConfig(part, part, (count + 1) / 2, ncclInt, ncclSum, world.comm(rank),
                                        world.stream(rank), &config));
        }
        EXPECT_OK(rank == 0 ? ncclGroupEnd() : ncclSuccess);
      });
    });
    if (harness::kOnGpu) {  // the host back end has one block in any case
      EXPECT_THAT(log, ::testing::HasSubstr(": 1 blocks"));
    }
    EXPECT_TRUE(data[1].read() == std::vector(count, 3));
  }
}

TEST_F(PyTorch, ACallsConfigIsCheckedUpToItsOwnSize) {
  const TestComm world(1);
  const auto reduce_with = [&](const auto& change) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    change(config);
    return ncclAllReduceConfig(nullptr, nullptr, 0, ncclInt, ncclSum, world.comm(0), world.stream(0),
                               &config);
  };
  EXPECT_TRUE(failed_with(reduce_with([](auto& config) { config.magic = 0; }), ncclInvalidArgument,
                          "NCCL_COLLCONFIG_INITIALIZER"));
  EXPECT_TRUE(failed_with(reduce_with([](auto& config) { config.maxCTAs = 0; }), ncclInvalidArgument,
                          "config.maxCTAs is 0"));
  EXPECT_TRUE(failed_with(reduce_with([](auto& config) { config.launchCompletionEvent = &config; }),
                          ncclInvalidUsage, "launchCompletionEvent"));
  EXPECT_OK(reduce_with([](auto& config) {
    config.launchCompletionEvent = &config;
    config.size = offsetof(ncclCollConfig_t, launchCompletionEvent);
  }));
  EXPECT_OK(reduce_with([](auto& config) { config.algSelection = "ring"; }));
}

TEST(PyTorchRefusals, EncryptionIsNeverPretended) {
  ncclEncryptionConfig_t config = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  EXPECT_OK(ncclSetEncryption(nullptr));
  EXPECT_OK(ncclSetEncryption(&config));
  config.mode = NCCL_ENCRYPTION_MODE_PSK;
  EXPECT_TRUE(failed_with(ncclSetEncryption(&config), ncclInvalidUsage, "does not encrypt"));
}

TEST(PyTorchRefusals, AQueryOfTheDeviceApiLeavesItsGroupUsable) {
  void* pointer = nullptr;
  ASSERT_OK(ncclGroupStart());
  EXPECT_TRUE(
      failed_with(ncclGetLsaMultimemDevicePointer(nullptr, 0, &pointer), ncclInvalidUsage, "device API"));
  EXPECT_TRUE(failed_with(ncclGetPeerDevicePointer(nullptr, 0, 0, &pointer), ncclInvalidUsage, "device API"));
  EXPECT_OK(ncclGroupEnd());
}

}  // namespace
}  // namespace tutti::test
