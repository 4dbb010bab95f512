// Random programs on the simulated GPU. SIMULATOR_SEEDS=N sets the number of seeds.

#include <algorithm>
#include <deque>

#include "algorithms/variants.hpp"
#include "harness/rms_norm.hpp"
#include "simulator/simulator.hpp"
#include "support/lowered.hpp"
#include "support/math.hpp"
#include "support/random_scenario.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kOneHostVariants = static_cast<std::size_t>(Variant::kRing) + 1;

/// Slots so small that a few hundred bytes take several blocks and rounds.
MachineModel tiny_machine(int ranks, std::uint32_t threads, bool fnuz) {
  return {.base_layout = StagingLayout(ranks, 3, {.ll = 128, .simple = 256, .fifo = 256}),
          .max_block_threads = threads,
          .link_model = {1, 1, 1, 1, 1, false},
          .fnuz = fnuz};
}

MachineModel over_hosts(MachineModel machine, int hosts) {
  if (hosts == 1) return machine;
  const int ranks = machine.base_layout.ranks();
  std::vector<Placement::Location> places;
  for (int rank = 0; rank < ranks; ++rank)
    places.push_back({static_cast<std::uint64_t>(rank % hosts), -rank});
  machine.placement = Placement(places);
  machine.fabric = {
      StagingLayout(2 * ranks, machine.base_layout.channels(), {.fifo = machine.base_layout.slots().fifo}),
      {1, 1},
      {1, 1}};
  return machine;
}

Variant random_routed_variant(std::mt19937_64& random) {
  const std::size_t first = index_of(Variant::kRing);
  return kVariants.at(first + random() % (kVariants.size() - first));
}

/// A fused RMSNorm of bfloat16, in place on every rank.
class NormTrial {
 public:
  NormTrial(const harness::RmsNormProblem::Shape& shape, bool fnuz)
      : problem_(shape, fnuz), fp8_(fp8_encoding(ncclFloat8e4m3, fnuz)) {
    for (int rank = 0; rank < shape.ranks; ++rank) {
      matrices_.push_back(problem_.input(rank));
      results_.push_back({Bytes(problem_.out_bytes()), problem_.residual(),
                          std::vector(shape.rows, harness::RmsNormProblem::kStaticScale)});
    }
  }

  AllReduceNormLaunch plan(const MachineModel& machine, int rank) {
    const harness::RmsNormProblem::Shape& shape = problem_.shape();
    std::byte* const matrix = matrices_[rank].data();
    auto& [out, residual, scales] = results_[rank];
    const Epilogue norm{.sum = matrix,
                        .out = shape.output == tuttiNormUnquantized ? matrix : out.data(),
                        .residual_out = residual.data(),
                        .residual = residual.data(),
                        .weight = problem_.weight().data(),
                        .scales = reinterpret_cast<std::byte*>(scales.data()),
                        .rows = shape.rows,
                        .row_bytes = static_cast<std::uint32_t>(2 * shape.columns),
                        .epsilon = harness::RmsNormProblem::kEpsilon,
                        .arithmetic = {.element = Element::kBfloat16, .fp8 = fp8_},
                        .kind = EpilogueKind::kRmsNorm,
                        .output = static_cast<NormOutput>(shape.output),
                        .element_bytes = 2};
    const Collective call{
        .in = matrix, .out = matrix, .count = shape.rows * shape.columns, .type = ncclBfloat16};
    return plan_all_reduce_norm(machine, call, norm).value();  // NOLINT(bugprone-unchecked-optional-access)
  }

  [[nodiscard]] std::size_t count_wrong() {
    std::size_t wrong = 0;
    for (std::size_t rank = 0; rank < results_.size(); ++rank) {
      if (problem_.shape().output == tuttiNormUnquantized) results_[rank].out = matrices_[rank];
      wrong += problem_.count_wrong(results_[rank]);
    }
    return wrong;
  }

 private:
  using Bytes = harness::RmsNormProblem::Bytes;

  harness::RmsNormProblem problem_;
  Fp8 fp8_;
  std::vector<Bytes> matrices_;
  std::vector<harness::RmsNormProblem::Results> results_;
};

class Program {
 public:
  explicit Program(std::uint64_t seed, Flaw flaw = Flaw::kNone, int hosts = 1, int min_ranks = 2)
      : random_(seed),
        ranks_(min_ranks + static_cast<int>(seed % 5)),
        machine_(over_hosts(tiny_machine(ranks_, 2U << (seed / 5 % 3), seed % 2 == 1), hosts)),
        simulator(machine_, seed, flaw) {}

  /// The ranks whose bits are set in `registered` have registered their buffers.
  void add(Scenario scenario, Variant variant, int absent = -1, std::uint64_t registered = 0) {
    scenario.call.ranks = ranks_;
    scenario.exact_inputs = family_of(variant) == KernelFamily::kRouted && variant != Variant::kAllPairs;
    machine_.choice.preferred = only(variant);
    Trial& trial = trials_.emplace_back(scenario, machine_.fnuz);
    for (int rank = 0; rank < ranks_; ++rank) {
      if (rank == absent) continue;
      const Collective call = collective_of(trial, rank);
      const Plan plan = plan_collective(machine_, call.kind, call.bytes());
      Work work = lower(machine_, call, plan);
      if ((registered >> rank & 1) != 0) {
        simulator.rank(rank).buffers.emplace_back(trial.rank(rank).allocation);
        add_offers(work, rank, ranks_, [](const std::byte* begin, std::uint64_t) {
          return RegisteredRange{reinterpret_cast<std::uintptr_t>(begin), 0, 1};
        });
      }
      simulator.rank(rank).launches.emplace_back(CollectiveLaunch{work, plan.grid});
    }
  }

  /// A call that suits zero copy.
  void add_registered(std::uint64_t registered) {
    Scenario scenario = random_scenario(random_, ranks_, 900);
    scenario.misaligned = !reduces(scenario.call.pattern) && scenario.call.pattern != Pattern::kBroadcast &&
                          scenario.misaligned;
    scenario.in_place = scenario.in_place && scenario.call.pattern != Pattern::kAllToAll;
    scenario.call.count = round_up(scenario.call.count, 64 / numbers_of(scenario.call.type).size());
    machine_.choice.fallback = only(Variant::kOneShotBulk);
    add(scenario, random_() % 2 == 0 ? Variant::kOneShotBulk : Variant::kTwoShotBulk, -1, registered);
    machine_.choice = {};
  }

  /// Adds small calls. With `alike` all ranks group them the same way, and otherwise at random.
  void add_group(bool alike, std::size_t max_count = 50) {
    std::vector<Scenario> scenarios(2 + random_() % 14);
    for (Scenario& scenario : scenarios) scenario = random_scenario(random_, ranks_, max_count);
    add_group(alike, scenarios);
  }

  void add_group(bool alike, std::span<const Scenario> scenarios,
                 VariantSet variants = only(Variant::kOneShotWord) | only(Variant::kOneShotPacket)) {
    const std::size_t count = scenarios.size();
    machine_.choice.preferred = variants;
    for (const Scenario& scenario : scenarios) trials_.emplace_back(scenario, machine_.fnuz);
    for (int rank = 0; rank < ranks_; ++rank) {
      std::deque<Collective> calls;
      std::vector<const Collective*> all;
      for (std::size_t i = trials_.size() - count; i < trials_.size(); ++i) {
        all.push_back(&calls.emplace_back(collective_of(trials_[i], rank)));
      }
      auto& launches = simulator.rank(rank).launches;
      for (std::span rest(all); !rest.empty();) {
        const auto fused = plan_fusion(
            machine_, rank, alike || random_() % 2 == 0 ? rest : rest.first(1 + random_() % rest.size()));
        const Plan plan = plan_collective(machine_, rest[0]->kind, rest[0]->bytes());
        launches.push_back(fused ? SimulatedLaunch(*fused)
                                 : CollectiveLaunch{lower(machine_, *rest[0], plan), plan.grid});
        rest = rest.subspan(fused ? fused->fusion.count : 1);
      }
    }
  }

  /// An uneven all-to-all, as sends and receives.
  void add_messages() {
    // Several messages in each direction share a FIFO. With 13 cuts they need the backlog.
    const std::size_t cuts = random_() % 4 == 0 ? 13 : 2;
    const Case call{Pattern::kAllToAllv, random_() % 1500, ncclUint8, ncclSum, 0, ranks_};
    Trial& trial =
        trials_.emplace_back(Scenario{call, random_() % 2 == 0, random_() % 2 == 0, false, random_() % 1000});
    for (int rank = 0; rank < ranks_; ++rank) {
      Trial::Rank& own = trial.rank(rank);
      const harness::Parts parts = uneven_parts(call, rank);
      // Some ranks make one exchange at a time, in an order on which all agree.
      const bool singly = cuts == 2 && random_() % 2 == 0;
      std::vector<Message> messages;
      for (std::size_t turn = 0; turn < cuts * ranks_; ++turn) {
        const std::size_t cut = turn / ranks_;
        const auto peer = static_cast<int>((turn + ranks_ - rank) % ranks_);
        const std::size_t begin = parts.counts[peer] * cut / cuts;
        const std::size_t bytes = parts.counts[peer] * (cut + 1) / cuts - begin;
        const std::size_t at = parts.offsets[peer] + begin;
        messages.push_back({Transfer::Role::kSend, &own.allocation[own.in + at], nullptr, bytes, peer});
        messages.push_back({Transfer::Role::kReceive, nullptr, &own.allocation[own.out + at], bytes, peer});
        if (!singly && turn + 1 < cuts * ranks_) continue;
        for (const TransferLaunch& launch :
             plan_transfers(machine_, make_transfers(machine_, rank, std::exchange(messages, {})), {},
                            simulator.rank(rank).backlog.data()))
          simulator.rank(rank).launches.emplace_back(launch);
      }
    }
  }

  /// Rows of up to 256 bytes, and 32 for each thread, fit a chunk of either protocol.
  void add_rms_norm(Variant variant) {
    machine_.choice.preferred = only(variant);
    NormTrial& trial = norms_.emplace_back(
        harness::RmsNormProblem::Shape{
            .ranks = ranks_,
            .rows = 1 + random_() % 40,
            .columns = 32 * (1 + random_() % std::clamp(machine_.max_block_threads / 2, 1U, 4U)),
            .output = static_cast<tuttiNormOutput_t>(random_() % 3),
            .first_row = random_() % 1000},
        machine_.fnuz);
    for (int rank = 0; rank < ranks_; ++rank)
      simulator.rank(rank).launches.emplace_back(trial.plan(machine_, rank));
  }

  void add_random(int calls, bool registers = true) {
    for (int i = 0; i < calls; ++i) {
      if (random_() % 8 == 0) add_group(random_() % 2 == 0);
      const std::size_t choice = random_() % (kOneHostVariants + 3);
      if (choice == kOneHostVariants) add_messages();
      if (choice > kOneHostVariants && registers) add_registered(choice % 2 == 0 ? random_() : ~0ULL);
      if (choice >= kOneHostVariants) continue;
      const auto variant = static_cast<Variant>(choice);
      add(random_scenario(random_, ranks_, variant == Variant::kOneShotWord ? 12 : 900), variant);
    }
  }

  ::testing::AssertionResult run() {
    if (!simulator.run()) return ::testing::AssertionFailure() << "deadlock, or an access was misaligned";
    for (const Trial& trial : trials_) {
      if (auto verdict = trial.verdict(); !verdict) return verdict;
    }
    for (NormTrial& norm : norms_) {
      if (const std::size_t wrong = norm.count_wrong())
        return ::testing::AssertionFailure() << wrong << " wrong elements after an RMSNorm";
    }
    return ::testing::AssertionSuccess();
  }

  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] std::size_t calls() const { return trials_.size(); }
  [[nodiscard]] Fault fault(int rank) { return static_cast<Fault>(simulator.rank(rank).status.fault); }

 private:
  std::mt19937_64 random_;
  int ranks_;
  MachineModel machine_;
  std::deque<Trial> trials_;
  std::deque<NormTrial> norms_;

 public:
  Simulator simulator;
};

std::uint64_t seeds() {
  const char* wanted = std::getenv("SIMULATOR_SEEDS");
  return wanted != nullptr ? std::stoull(wanted) : 150;
}

TEST(Simulated, MixedProgramsAreRightUnderAnySchedule) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    Program program(seed);
    program.add_random(10);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, MoreRanksThanAThreadTakesAtOnceAreRight) {
  for (std::uint64_t seed = 0; seed < seeds() / 15; ++seed) {
    Program program(seed, Flaw::kNone, 1, 9);
    program.add({{.count = 3}}, Variant::kOneShotWord);
    program.add_random(4);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, FusedRmsNormsAreRightBetweenOtherCalls) {
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    Program program(seed, Flaw::kNone, 1, seed % 16 == 15 ? 9 : 2);
    for (const Variant variant : {Variant::kTwoShotPacket, Variant::kTwoShotBulk, Variant::kTwoShotPacket}) {
      program.add_rms_norm(variant);
      program.add_random(static_cast<int>(seed % 2));
    }
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

constexpr std::uint64_t kFourRanksOfEightThreads = 12;  ///< and every 15th seed from there

TEST(Simulated, SpecializedKernelsAreRightBesideGenericOnes) {
  for (std::uint64_t seed = kFourRanksOfEightThreads; seed < seeds(); seed += 15) {
    Program program(seed);
    std::uint64_t salt = seed * 100;
    for (const Pattern pattern : kCollectives) {
      for (int variant = 0; variant < static_cast<int>(Variant::kRing); ++variant) {
        const std::size_t count = variant == 0 ? 4 : 16 * (1 + ++salt % 9);
        program.add({{pattern, count, ncclFloat, ncclSum, 0}, seed % 2 == 0, salt % 3 == 0, false, salt},
                    static_cast<Variant>(variant), -1, salt % 2 == 0 ? ~0ULL : 0);
      }
    }
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, RanksThatGroupAlikeShareRoundsAndOthersKeepInStep) {
  std::array<std::uint64_t, 2> rounds{};
  std::array<std::uint64_t, 2> calls{};
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    Program program(seed);
    for (int i = 0; i < 3; ++i) program.add_group(seed % 2 == 0);
    ASSERT_TRUE(program.run()) << "seed " << seed;
    const ChannelState first = program.simulator.rank(0).channels[0];
    ASSERT_EQ(first.calls, program.calls()) << "seed " << seed;
    rounds.at(seed % 2) += first.rounds;
    calls.at(seed % 2) += first.calls;
  }
  EXPECT_LT(rounds[0], calls[0] * 2 / 3);
  EXPECT_GT(rounds[1], calls[1] * 2 / 3);
}

TEST(Simulated, DataOfAnAbandonedFusionMisleadsNoLaterCall) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    Program program(seed);
    program.add_group(false, 2);  // so small that only the fused launch uses the other channels
    if (seed % 2 == 0) program.add({{.count = 300}}, Variant::kTwoShotPacket);
    program.add_group(true, 2);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, TheRootOfAFusionOfBroadcastsNeverOverrunsItsPeers) {
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    Program program(seed);
    const Case call{.pattern = Pattern::kBroadcast, .count = 30, .ranks = program.ranks()};
    std::uint64_t salt = 0;
    for (const std::size_t calls : {3, 3, 3, 3, 16, 3}) {  // fusions of one round, and of several
      std::vector<Scenario> scenarios(calls, {call});
      for (Scenario& scenario : scenarios) scenario.seed = ++salt;
      program.add_group(true, scenarios);
    }
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, FusionsThatNeedNoHeadersStillRenewThemInTime) {
  constexpr std::uint32_t kDue = (1U << 24) - 2;
  int checked = 0;
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    Program program(seed);
    for (int rank = 0; rank < program.ranks(); ++rank)
      program.simulator.rank(rank).channels[1].rounds = kDue - 1;
    for (int i = 0; i < 3; ++i) program.add_group(true, 2);
    ASSERT_TRUE(program.run()) << "seed " << seed;

    const SimulatedRank& own = program.simulator.rank(0);
    for (std::uint32_t round = kDue; round <= own.channels[1].rounds; ++round, ++checked) {
      const LlLine header = own.staging[own.device_comm.layout.header(1, round, 1) / sizeof(LlLine)];
      ASSERT_GE(header.low >> 32, kDue) << "seed " << seed;
    }
  }
  EXPECT_GT(checked, 0);
}

TEST(Simulated, AFusionEndsOnAllBlocksWhenAPeerIsAbsentFromSomePointOn) {
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    Program program(seed);
    program.add_group(false);
    program.simulator.rank(1).launches.pop_back();
    for (int rank = 0; rank < program.ranks(); ++rank)
      program.simulator.rank(rank).device_comm.timeout_ticks = 50'000;
    ASSERT_TRUE(program.simulator.run()) << "seed " << seed;
    EXPECT_EQ(program.fault(0), Fault::kTimeout) << "seed " << seed;
  }
}

TEST(Simulated, ATraceHasOneRecordForEachLaunch) {
  const auto log = std::make_unique<TraceLog>();
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Program program(seed);
    TraceTotals totals{};
    SimulatedRank& own = program.simulator.rank(1);
    own.device_comm.trace = {&totals, log.get()};
    program.add_random(10);
    ASSERT_TRUE(program.run()) << "seed " << seed;

    const auto only_fills_backlog = [](const SimulatedLaunch& launch) {
      const auto* messages = std::get_if<TransferLaunch>(&launch);
      return messages != nullptr && messages->transfers.action == Transfers::Action::kAppendToBacklog;
    };
    ASSERT_EQ(log->written, own.launches.size() - std::ranges::count_if(own.launches, only_fills_backlog));
    for (std::uint64_t end = 0; const TraceRecord& record : std::span(log->records).first(log->written)) {
      ASSERT_LE(std::exchange(end, record.end), record.start);
      ASSERT_LE(record.waited, record.end - record.start);
    }
  }
}

TEST(Simulated, SequenceNumbersWrapAround) {
  // Staging starts as zeros, which look like LL lines left by round 0, 2^32 rounds earlier.
  constexpr std::uint64_t kLastLap = 0xffffffff;
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    Program program(seed);
    for (int rank = 0; rank < program.ranks(); ++rank) {
      SimulatedRank& own = program.simulator.rank(rank);
      for (FifoState& fifo : own.fifo_states) fifo = {kLastLap * kFifoDepth, kLastLap * kFifoDepth};
      for (std::uint32_t channel = 0; channel < own.channels.size(); ++channel) {
        own.channels[channel].rounds = 0xfffffffd;
        for (const FifoEnd& end : own.fifo_ends) {
          auto& control =
              *reinterpret_cast<FifoControl*>(end.local + std::size_t{channel} * end.channel_pitch);
          const LlLine last = LlLine::of(0, kLastLap);
          control.ready_flags.fill({last, last, last});
          control.credits.fill(last);
        }
      }
    }
    program.add({{.count = 1}}, seed % 2 == 0 ? Variant::kOneShotBulk : Variant::kOneShotWord);
    if (seed % 3 == 0) program.add_registered(~0ULL);  // its offers lie in slots that are being scrubbed
    if (seed % 3 == 1) program.add_group(true);
    program.add({{.count = 700}}, Variant::kTwoShotPacket);
    program.add_random(6);
    ASSERT_TRUE(program.run()) << "seed " << seed;
    ASSERT_LT(program.simulator.rank(0).channels[0].rounds, 1000U);
  }
}

TEST(Simulated, NothingIsStagedWhenAllRanksHaveRegisteredAndOnlyThen) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    enum Registering : std::uint8_t { kAll, kAllButOne, kOneHasDeregistered };
    const auto registering = static_cast<Registering>(seed % 3);
    Program program(seed);
    for (int i = 0; i < 4; ++i) program.add_registered(registering == kAllButOne ? ~2ULL : ~0ULL);
    if (registering == kOneHasDeregistered) program.simulator.rank(1).registrations.back() = 0;
    ASSERT_TRUE(program.run()) << "seed " << seed;

    bool staged = false;
    for (int rank = 0; rank < program.ranks(); ++rank) {
      const SimulatedRank& own = program.simulator.rank(rank);
      const auto slots =
          std::span(own.staging)
              .subspan(own.device_comm.layout.simple_slot(0, 0, SlotKind::kInput, 0) / sizeof(LlLine));
      staged = staged || std::ranges::any_of(slots, [](LlLine word) { return word.low != 0; });
    }
    EXPECT_EQ(staged, registering != kAll) << "seed " << seed;
  }
}

TEST(Simulated, PlantedFlawsAreNoticed) {
  for (const Flaw flaw : {Flaw::kNoRelease, Flaw::kNoBarrier, Flaw::kNoDrain}) {
    bool noticed = false;
    for (std::uint64_t seed = 0; seed < 30 && !noticed; ++seed) {
      Program program(seed, flaw);
      program.add_random(10, false);  // with a flaw, zero copy may follow a pointer that has yet to come
      noticed = !program.run();
    }
    EXPECT_TRUE(noticed) << "flaw " << static_cast<int>(flaw);
  }
}

TEST(Simulated, ProgramsAcrossHostsAreRightUnderAnySchedule) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    std::mt19937_64 random(seed);
    Program program(seed, Flaw::kNone, 2 + static_cast<int>(random() % 4));
    for (int i = 0; i < 6; ++i) {
      if (random() % 6 == 0) program.add_messages();
      program.add(random_scenario(random, program.ranks(), 600), random_routed_variant(random));
    }
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, TheDoubleTreesPipelineIsRightUnderAnySchedule) {
  for (std::uint64_t seed = 0; seed < seeds() / 5; ++seed) {
    Program program(seed, Flaw::kNone, 3 + static_cast<int>(seed % 7), 7);
    program.add({{.count = 3001, .type = ncclHalf, .op = ncclAvg}, true}, Variant::kDoubleTree);
    program.add({{.count = 2500, .type = ncclInt32, .op = ncclAvg}}, Variant::kDoubleTree);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, FusionsAcrossHostsAreRightHoweverRanksGroupTheirCalls) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    std::mt19937_64 random(seed);
    Program program(seed, Flaw::kNone, 2 + static_cast<int>(random() % 4));
    for (int i = 0; i < 3; ++i) {
      std::vector<Scenario> scenarios(2 + random() % 14);
      Case previous;
      for (Scenario& scenario : scenarios) {
        do {  // mostly runs of one collective, which are bundled
          scenario = random_scenario(random, program.ranks(), 12);
        } while (scenario.call.pattern != previous.pattern && random() % 32 != 0);
        if (scenario.call.pattern == previous.pattern && random() % 4 != 0)
          scenario.call.root = previous.root;
        scenario.exact_inputs = true;
        previous = scenario.call;
      }
      program.add_group(random() % 3 != 0, scenarios, only(random_routed_variant(random)));
    }
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, AcrossHostsAFusionSharesPiecesIfAllRanksHaveIt) {
  constexpr std::size_t kCalls = 9;
  for (const bool alike : {true, false}) {
    Program program(2, Flaw::kNone, 2);  // ranks 2 and 3 lead the two hosts
    const Scenario call{.call = {.count = 8, .ranks = program.ranks()}, .exact_inputs = true};
    program.add_group(true, std::vector(kCalls, call), only(Variant::kTree));
    auto& launches = program.simulator.rank(0).launches;
    ASSERT_EQ(launches.size(), 1U);
    if (!alike) std::get<FusionLaunch>(launches[0]).fusion.hash = 0;
    ASSERT_TRUE(program.run());
    const SimulatedRank& leader = program.simulator.rank(2);
    EXPECT_EQ(leader.device_comm.fifo_state(0, Traffic::kCollectives, 3).sent, alike ? 2 : kCalls);
    EXPECT_EQ(leader.channels[0].calls, kCalls);
  }
}

TEST(Simulated, AllRanksReportAMismatchBetweenAnyTwoVariants) {
  for (std::uint64_t seed = 0; seed < kOneHostVariants * kOneHostVariants; ++seed) {
    Program program(seed);
    program.add({{.count = 3}}, static_cast<Variant>(seed % kOneHostVariants));
    program.add({{.count = 500}}, static_cast<Variant>(seed / kOneHostVariants));
    for (int rank = 0; rank < program.ranks(); ++rank) {
      auto& launches = program.simulator.rank(rank).launches;
      if (rank == 1) std::swap(launches[0], launches[1]);
    }
    ASSERT_TRUE(program.simulator.run()) << "seed " << seed;
    for (int rank = 0; rank < program.ranks(); ++rank)
      EXPECT_EQ(program.fault(rank), Fault::kCallMismatch) << "seed " << seed;
  }
}

TEST(Simulated, SpecializedOneShotWordNoticesAMismatchOfEqualSize) {
  for (std::uint64_t seed = kFourRanksOfEightThreads; seed < seeds(); seed += 15) {
    Program program(seed);
    program.add({{.count = 4}}, Variant::kOneShotWord);
    program.add({{.count = 8, .type = ncclHalf}}, Variant::kOneShotWord);
    auto& launches = program.simulator.rank(1).launches;
    std::swap(launches[0], launches[1]);
    ASSERT_TRUE(program.simulator.run()) << "seed " << seed;
    for (int rank = 0; rank < program.ranks(); ++rank) {
      EXPECT_EQ(program.fault(rank), Fault::kCallMismatch) << "seed " << seed;
      EXPECT_EQ(program.simulator.rank(rank).status.calls, 0) << "seed " << seed;
    }
  }
}

TEST(Simulated, ARankThatGaveUpNeverFeedsALatePeerWrongData) {
  for (std::uint64_t seed = 0; seed < 5 * kOneHostVariants; ++seed) {
    // All but the last rank time out in a first call, and have a second one, on other data, queued behind it.
    const auto variant = static_cast<Variant>(seed % kOneHostVariants);
    const std::size_t count = variant == Variant::kOneShotWord ? 4 : 20;
    Program early(seed);
    const int last = early.ranks() - 1;
    const Scenario first{.call = {.count = count, .type = ncclInt32, .ranks = early.ranks()},
                         .exact_inputs = variant == Variant::kRing,
                         .seed = 1};
    early.add(first, variant);
    early.add({.call = first.call, .seed = 2}, variant, last);
    const std::vector<SimulatedLaunch> late = std::exchange(early.simulator.rank(last).launches, {});
    for (int rank = 0; rank <= last; ++rank) early.simulator.rank(rank).device_comm.timeout_ticks = 20'000;
    ASSERT_TRUE(early.simulator.run()) << "seed " << seed;
    ASSERT_EQ(early.fault(0), Fault::kTimeout);

    for (int rank = 0; rank < last; ++rank) early.simulator.rank(rank).launches.clear();
    early.simulator.rank(last).launches = late;
    ASSERT_TRUE(early.simulator.run()) << "seed " << seed;
    if (early.fault(last) != Fault::kNone) continue;

    Trial reference(first);
    std::vector<Bits> column;
    for (int rank = 0; rank <= last; ++rank)
      column.push_back(
          reference.numbers().load(&reference.rank(rank).allocation[reference.rank(rank).in], 0));
    EXPECT_EQ(reference.numbers().load(std::get<CollectiveLaunch>(late[0]).work.out, 0),
              reference.numbers().reduce(ncclSum, column, {}))
        << "seed " << seed;
  }
}

TEST(Simulated, AFailureOnOneChannelStopsSendsOnAll) {
  for (const bool aborted : {false, true}) {
    // Rank 1 waits on one channel for rank 0, which never sends, and would then send to rank 2 on another.
    const MachineModel machine = tiny_machine(3, 4, false);
    Simulator simulator(machine, 1);
    std::array<std::byte, 8> data{};
    const auto add = [&](int rank, Transfer::Role role, int peer) {
      const Message message{role, data.data(), data.data(), data.size(), peer};
      simulator.rank(rank).launches.emplace_back(
          plan_transfers(machine, make_transfers(machine, rank, {&message, 1}), {}, nullptr).front());
      simulator.rank(rank).device_comm.timeout_ticks = 20'000;
    };
    add(1, Transfer::Role::kReceive, 0);
    add(1, Transfer::Role::kSend, 2);
    simulator.rank(1).status.abort = aborted ? 1 : 0;
    ASSERT_TRUE(simulator.run());

    simulator.rank(1).launches.clear();
    add(2, Transfer::Role::kReceive, 1);
    ASSERT_TRUE(simulator.run());
    EXPECT_EQ(static_cast<Fault>(simulator.rank(2).status.fault), Fault::kTimeout);
  }
}

}  // namespace
}  // namespace tutti::test
