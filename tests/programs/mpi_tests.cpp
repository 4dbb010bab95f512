// Tests that need ranks in different processes. Run it under mpirun with three processes.

#include <thread>

#include "job.hpp"
#include "support/program_runner.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

constexpr int kRanks = 3;
constexpr std::size_t kCount = 1 << 20;

perf::Worker* worker = nullptr;

ncclComm_t join_all_processes() {
  ncclComm_t comm = nullptr;
  const int rank = worker->index();
  EXPECT_OK(
      ncclCommInitRank(&comm, kRanks, worker->all_gather(rank == 0 ? new_id() : ncclUniqueId{})[0], rank));
  return comm;
}

class Processes : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    ASSERT_EQ(worker->count(), kRanks);
    comm = join_all_processes();
    ASSERT_NE(comm, nullptr);
  }
  void TearDown() override {
    EXPECT_OK(ncclCommDestroy(comm));
    worker->barrier();
  }

  [[nodiscard]] void* register_array(const Array<int>& array) const {
    void* handle = nullptr;
    EXPECT_OK(ncclCommRegister(comm, array.data(), array.size() * sizeof(int), &handle));
    return handle;
  }

  /// Sums `base` + rank over all ranks, and says whether this one offered zero copy.
  [[nodiscard]] bool sum_offers(const Array<int>& array, int base) const {
    array.write(std::vector(kCount, base + rank));
    const std::string log = output_of([&] { EXPECT_OK(sum(array, comm, nullptr)); });
    EXPECT_TRUE(array.read() == std::vector(kCount, 3 * base + 3)) << "base " << base;
    return log.find("zero-copy") != std::string::npos;
  }

  const int rank = worker->index();
  ncclComm_t comm = nullptr;

 private:
  ScopedSetting debug_{"NCCL_DEBUG", "TRACE"};
  ScopedSetting subsystems_{"NCCL_DEBUG_SUBSYS", "COLL"};
};

TEST_F(Processes, ASenderMayLeaveBeforeItsMessageIsReceived) {
  // Rank 0 refills the memory that it has freed. Only then does rank 1 write a credit to rank 0's staging.
  const Array<int> message(100, rank);
  std::vector<Array<int>> fillers;
  if (rank == 0) {
    EXPECT_OK(ncclSend(message.data(), message.size(), ncclInt, 1, comm, nullptr));
    EXPECT_OK(ncclCommDestroy(std::exchange(comm, nullptr)));
    for (std::size_t size = 1 << 14; size <= 1 << 24; size *= 2) fillers.emplace_back(size, 9);
  }
  worker->barrier();
  if (rank == 1) {
    EXPECT_OK(ncclRecv(message.data(), message.size(), ncclInt, 0, comm, nullptr));
    EXPECT_THAT(message.read(), ::testing::Each(0));
  }
  worker->barrier();
  for (const Array<int>& filler : fillers) EXPECT_TRUE(filler.read() == std::vector(filler.size(), 9));
}

TEST_F(Processes, MemoryThatIsFreedWhileRegisteredIsNotTakenForItsSuccessor) {
  std::optional<Array<int>> array(std::in_place, kCount, 0);
  void* stale = register_array(*array);
  EXPECT_TRUE(sum_offers(*array, 10));
  if (rank == 1) array.emplace(kCount, 0);  // most allocators give the same address again
  EXPECT_EQ(sum_offers(*array, 20), rank != 1);
  void* fresh = register_array(*array);
  EXPECT_TRUE(sum_offers(*array, 30));
  EXPECT_OK(ncclCommDeregister(comm, stale));
  EXPECT_TRUE(sum_offers(*array, 40));
  EXPECT_OK(ncclCommDeregister(comm, fresh));
  EXPECT_FALSE(sum_offers(*array, 50));
}

TEST_F(Processes, ARankMayChangeItsRegistrationsWhileThePeersKernelsWaitForIt) {
  const auto arrays = ascending_arrays(2, kCount, 0);
  void* handle = register_array(arrays[0]);
  if (rank == 2) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_OK(ncclCommDeregister(comm, handle));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    handle = register_array(arrays[1]);
  }
  EXPECT_TRUE(sum_offers(arrays[rank == 2 ? 1 : 0], 10));
  EXPECT_OK(ncclCommDeregister(comm, handle));
}

TEST_F(Processes, APutLandsInAWindowThatStartsWithinItsAllocation) {
  const Array<int> array(100, rank);
  ncclWindow_t window = nullptr;
  ASSERT_OK(
      ncclCommWindowRegister(comm, array.data() + 10 * rank, 10 * sizeof(int), &window, NCCL_WIN_DEFAULT));
  const int previous = (rank + kRanks - 1) % kRanks;
  ncclWaitSignalDesc_t wanted{1, previous, 0, 0};
  EXPECT_OK(ncclPutSignal(array.data() + 90, 2, ncclInt, (rank + 1) % kRanks, window, 3 * sizeof(int), 0, 0,
                          0, comm, nullptr));
  EXPECT_OK(ncclWaitSignal(1, &wanted, comm, nullptr));
  std::vector expected(100, rank);
  std::fill_n(&expected[10 * rank + 3], 2, previous);
  EXPECT_EQ(array.read(), expected);
  EXPECT_OK(ncclCommWindowDeregister(comm, window));
}

TEST_F(Processes, RegistrationsOutlastASuspension) {
  const Array<int> array(kCount, 0);
  void* handle = register_array(array);
  EXPECT_TRUE(sum_offers(array, 10));
  EXPECT_OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
  EXPECT_OK(ncclCommResume(comm));
  EXPECT_TRUE(sum_offers(array, 20));
  EXPECT_OK(ncclCommDeregister(comm, handle));
  EXPECT_FALSE(sum_offers(array, 30));
}

TEST_F(Processes, SurvivorsShrinkWithoutTheRankThatMadeTheId) {
  if (rank == 0) {
    EXPECT_OK(ncclCommAbort(std::exchange(comm, nullptr)));
  }
  worker->barrier();
  if (rank == 0) return;
  int gone = 0;
  ncclComm_t smaller = nullptr;
  ASSERT_OK(ncclCommShrink(comm, &gone, 1, &smaller, nullptr, NCCL_SHRINK_ABORT));
  const Array<int> array(1000, rank);
  EXPECT_OK(sum(array, smaller, nullptr));
  EXPECT_THAT(array.read(), ::testing::Each(3));
  EXPECT_OK(ncclCommDestroy(smaller));
}

TEST_F(Processes, RanksWithDifferentHostIdsMapNoBuffers) {
  const ScopedSetting host("NCCL_HOSTID", std::to_string(rank));
  const ScopedSetting subsystems("NCCL_DEBUG_SUBSYS", "INIT,COLL");
  ncclComm_t apart = nullptr;
  EXPECT_THAT(output_of([&] { EXPECT_OK(ncclCommSplit(comm, 0, 0, &apart, nullptr)); }), HasSubstr(" on lo"));
  EXPECT_OK(ncclCommDestroy(std::exchange(comm, apart)));
  const Array<int> array(kCount, 0);
  void* handle = register_array(array);
  EXPECT_FALSE(sum_offers(array, 10));
  EXPECT_OK(ncclCommDeregister(comm, handle));
}

using ProgramsInProcesses = SoakTest;

TEST_F(ProgramsInProcesses, GiveTheResultsOfCallOrder) {
  const int rank = worker->index();
  const std::uint64_t programs = env_or("SOAK_OPERATIONS", 500) / kProgramSteps;
  std::mt19937_64 random(env_or("SOAK_SEED", 1));  // all ranks draw the same numbers
  for (std::uint64_t number = 0; number < programs;) {
    const ScopedSetting protocol("NCCL_PROTO", random() % 2 == 0 ? "" : "Simple");
    const TestComm world(std::vector{join_all_processes()});
    ProgramRunner runner(world.comm(0), rank);
    for (const std::uint64_t end = std::min(number + kProgramsPerCommunicator, programs); number < end;
         ++number) {
      const Program program(random(), kRanks, kProgramSteps);
      runner.prepare(program, random() + rank);
      runner.run();
      const bool right =
          world.outcome(0) == ncclSuccess && runner.memory().read() == program.final_memory(rank);
      ASSERT_THAT(worker->all_gather(right ? 1 : 0), ::testing::Each(1))
          << "in program " << number << ": " << ncclGetLastError(nullptr);
    }
    runner.expect_error(Mismatch(random, kRanks));
    worker->barrier();
  }
}

}  // namespace
}  // namespace tutti::test

int main(int argc, char** argv) try {
  ::testing::InitGoogleTest(&argc, argv);
  const tutti::perf::Processes processes;
  tutti::perf::Job job(processes, 1);
  tutti::perf::Worker worker(job, 0);
  tutti::test::worker = &worker;
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 2;
}
