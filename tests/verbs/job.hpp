// Jobs with a process for each rank, on the network of network.sh.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <functional>
#include <memory>

#include "support/faults.hpp"

namespace tutti::test {

/// Zeroed memory that this process shares with those that it forks.
template <class T>
std::shared_ptr<T> map_shared(std::size_t count = 1) {
  const std::size_t bytes = count * sizeof(T);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<T*>(memory), [bytes](T* mapped) { munmap(mapped, bytes); }};
}

/// A rank, inside its process. By default it is a host of its own, and sees only the NIC rxe0 or rxe1 by
/// turns.
class Rank {
 public:
  static constexpr int kMaxRanks = 8;
  struct Shared {
    ncclUniqueId id;
    std::atomic<int> arrivals;  ///< at all barriers so far
    std::array<pid_t, kMaxRanks> processes;
    std::array<bool, kMaxRanks> killed;  ///< by die()
  };

  Rank(int number, int ranks, Shared& shared);

  /// Makes a communicator of all ranks.
  ncclResult_t join(ncclComm_t& comm);
  /// As join(), and ends the process as failed unless the communicator uses verbs.
  ncclComm_t join_over_verbs();
  /// Waits for all ranks, without the library.
  void barrier();
  void signal(int rank, int number) const;
  void die() const;

  const int index;
  const int count;

 private:
  Shared& shared_;
  int barriers_ = 0;
};

/// Runs `body` in a new process for each rank, and returns their output. The test fails if a rank fails an
/// expectation, crashes or hangs.
std::string run_job(int ranks, const std::function<void(Rank&)>& body);

/// Runs network.sh.
void network(const std::string& action);

/// What the NIC rxe`nic` has sent since the guest started.
std::uint64_t packets_sent(int nic);

/// The provider and the NIC, among other text.
std::string transport_of(ncclComm_t comm);

/// The error of a call that has returned `returned`, whether it came then or later.
ncclResult_t result_of(ncclComm_t comm, ncclResult_t returned);

/// All-reduces `count` numbers, and returns any error. Without one, the sums must be right.
ncclResult_t checked_sum(ncclComm_t comm, std::size_t count);

/// Sends `count` numbers from rank `from` to rank `to`, and checks them likewise. Other ranks do nothing.
ncclResult_t checked_message(ncclComm_t comm, int from, int to, std::size_t count);

class VerbsTest : public ::testing::Test {
 protected:
  void SetUp() override { network("mend"); }

 private:
  ScopedSetting debug_{"NCCL_DEBUG",
                       std::getenv("NCCL_DEBUG") != nullptr ? std::getenv("NCCL_DEBUG") : "WARN"};
};

}  // namespace tutti::test
