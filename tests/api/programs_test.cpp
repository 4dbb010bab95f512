// Whole programs, drawn at random: collectives and messages on shared buffers, which each rank groups,
// replays, registers and puts on streams as it likes. SOAK_OPERATIONS and SOAK_SEED say how many calls, and
// which.

#include <functional>

#include "support/faults.hpp"
#include "support/random_program.hpp"

namespace tutti::test {
namespace {

constexpr int kProgramRanks = 4;
constexpr std::size_t kProgramSteps = 100;

/// One rank's way of making a program's calls.
class Performer {
 public:
  Performer(ncclComm_t comm, int rank) : comm_(comm), rank_(rank), memory_(Program::kElements, 0) {}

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

  void perform() {
    for (const auto& action : actions_) {
      if (random_() % 50 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random_() % 1000));
      action(streams_.at(random_() % streams_.size()).get());
    }
    for (const harness::Stream& stream : streams_) harness::synchronize(stream.get());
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

class Programs : public DeviceTest {
 protected:
  /// One rank has another count, which may be 0, or another root.
  static void inject_mismatch(const Team& team, std::span<Performer> performers, std::mt19937_64& random) {
    const Step usual{.kind = random() % 2 == 0 ? Step::kBroadcast : Step::kReduce,
                     .count = 1 + random() % 3000};
    Step odd = usual;
    if (random() % 2 == 0) {
      odd.root = 1;
    } else {
      odd.count = random() % 2 == 0 ? 0 : usual.count + 1;
    }
    const auto culprit = static_cast<int>(random() % kProgramRanks);
    team.each([&](int rank) {
      const ncclResult_t returned =
          Program::issue(rank == culprit ? odd : usual, rank, performers[rank].memory().data(),
                         team.comm(rank), team.stream(rank));
      EXPECT_TRUE(
          failed_with(settle(team, rank, returned), ncclInvalidUsage, "all ranks must make the same calls"));
    });
  }

 private:
  // Small pipes and slots, so that small calls fill them.
  ScopedSetting blocks_{"NCCL_MAX_CTAS", "3"};
  ScopedSetting slots_{"NCCL_BUFFSIZE", "16384"};
};

TEST_F(Programs, GiveTheResultsOfCallOrder) {
  constexpr std::uint64_t kProgramsPerTeam = 50;
  const std::uint64_t programs = given_or("SOAK_OPERATIONS", 3'000) / kProgramSteps;
  std::mt19937_64 random(given_or("SOAK_SEED", 1));
  for (std::uint64_t number = 0; number < programs;) {
    const ScopedSetting protocol("NCCL_PROTO", random() % 2 == 0 ? "" : "Simple");
    const Team team(kProgramRanks);
    std::vector<Performer> performers;
    performers.reserve(kProgramRanks);
    for (int rank = 0; rank < kProgramRanks; ++rank) performers.emplace_back(team.comm(rank), rank);

    for (const std::uint64_t end = std::min(number + kProgramsPerTeam, programs); number < end; ++number) {
      const Program program(random(), kProgramRanks, kProgramSteps);
      for (Performer& performer : performers) performer.prepare(program, random());
      team.each([&](int rank) { performers[rank].perform(); });
      for (int rank = 0; rank < kProgramRanks; ++rank) {
        ASSERT_OK(team.outcome(rank)) << "in program " << number;
        ASSERT_TRUE(performers[rank].memory().read() == program.final_memory(rank))
            << "rank " << rank << " in program " << number;
      }
    }
    inject_mismatch(team, performers, random);
  }
}

}  // namespace
}  // namespace tutti::test
