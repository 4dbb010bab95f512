// Shared by the soak tests of random programs. SOAK_OPERATIONS is the number of calls, SOAK_SEED the seed.
#pragma once

#include <functional>

#include "support/faults.hpp"
#include "support/random_program.hpp"

namespace tutti::test {

inline constexpr std::size_t kProgramSteps = 100;
/// After this many programs, a Mismatch ends the communicator.
inline constexpr std::uint64_t kProgramsPerCommunicator = 50;

/// Makes the slots small, so that small calls fill them.
class SoakTest : public DeviceTest {
  ScopedSetting blocks_{"NCCL_MAX_CTAS", "3"};
  ScopedSetting slots_{"NCCL_BUFFSIZE", "16384"};
};

/// A call in which one rank has another count, which may be 0, or another root.
class Mismatch {
 public:
  Mismatch(std::mt19937_64& random, int ranks)
      : usual_{.kind = random() % 2 == 0 ? Step::kBroadcast : Step::kReduce, .count = 1 + random() % 3000},
        odd_(usual_) {
    if (random() % 2 == 0) {
      odd_.root = 1;
    } else {
      odd_.count = random() % 2 == 0 ? 0 : usual_.count + 1;
    }
    odd_rank_ = static_cast<int>(random() % ranks);
  }

  [[nodiscard]] const Step& step_of(int rank) const { return rank == odd_rank_ ? odd_ : usual_; }

 private:
  Step usual_;
  Step odd_;
  int odd_rank_;
};

/// Makes one rank's calls of a program, with random groups, graphs, streams and registrations.
class ProgramRunner {
 public:
  ProgramRunner(ncclComm_t comm, int rank) : comm_(comm), rank_(rank), memory_(Program::kElements, 0) {
    // Streams that threads first use at the same moment may get one hardware queue (lock_submission()).
    for (const harness::Stream& stream : streams_)
      harness::fill(reinterpret_cast<std::byte*>(memory_.data()), std::byte{0}, 1, stream.get());
  }

  [[nodiscard]] const Array<int>& memory() const { return memory_; }

  /// Captures what will be replayed. No rank's kernel may be waiting meanwhile.
  void prepare(const Program& program, std::uint64_t seed) {
    memory_.write(program.initial_memory(rank_));
    random_.seed(seed);
    const bool replays = harness::kOnGpu && random_() % 2 == 0;
    if (random_() % 4 != 0) toggle_registration();
    actions_.clear();
    for (std::span steps(program.steps()); !steps.empty();) {
      const std::span run = steps.first(std::min<std::size_t>(steps.size(), 1 + random_() % 12));
      steps = steps.subspan(run.size());
      const auto issue = [this, run, grouped = random_() % 3 != 0](tuttiStream_t stream) {
        EXPECT_OK(grouped ? ncclGroupStart() : ncclSuccess);
        for (const Step& step : run) EXPECT_OK(Program::issue(step, rank_, memory_.data(), comm_, stream));
        EXPECT_OK(grouped ? ncclGroupEnd() : ncclSuccess);
      };
      if (replays && random_() % 2 == 0) {
        harness::begin_capture(streams_[0].get());
        issue(streams_[0].get());
        actions_.push_back(harness::end_capture(streams_[0].get())());
      } else {
        actions_.emplace_back(issue);
      }
      if (!replays && random_() % 16 == 0)
        actions_.emplace_back([this](tuttiStream_t) { toggle_registration(); });
    }
  }

  void run() {
    for (const auto& action : actions_) {
      if (random_() % 50 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random_() % 1000));
      action(streams_.at(random_() % streams_.size()).get());
    }
    for (const harness::Stream& stream : streams_) harness::synchronize(stream.get());
  }

  /// Makes the rank's call of `mismatch`, which must fail.
  void expect_error(const Mismatch& mismatch) const {
    ncclResult_t result =
        Program::issue(mismatch.step_of(rank_), rank_, memory_.data(), comm_, streams_[0].get());
    harness::synchronize(streams_[0].get());
    if (result == ncclSuccess) {
      EXPECT_OK(ncclCommGetAsyncError(comm_, &result));
    }
    EXPECT_TRUE(failed_with(result, ncclInvalidUsage, "all ranks must make the same calls"));
  }

 private:
  void toggle_registration() {
    EXPECT_OK(handle_ != nullptr
                  ? ncclCommDeregister(comm_, std::exchange(handle_, nullptr))
                  : ncclCommRegister(comm_, memory_.data(), memory_.size() * sizeof(int), &handle_));
  }

  ncclComm_t comm_;
  int rank_;
  Array<int> memory_;
  std::array<harness::Stream, 2> streams_{harness::create_stream(), harness::create_stream()};
  void* handle_ = nullptr;
  std::mt19937_64 random_;
  std::vector<std::function<void(tuttiStream_t)>> actions_;
};

}  // namespace tutti::test
