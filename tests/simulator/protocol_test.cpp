// Random programs on the simulated GPU. SIMULATOR_SEEDS=N sets the number of seeds.

#include <algorithm>

#include "simulator/program.hpp"
#include "support/sentinels.hpp"

namespace tutti::test {
namespace {

std::uint64_t seeds() {
  const char* wanted = std::getenv("SIMULATOR_SEEDS");
  return wanted != nullptr ? std::stoull(wanted) : 150;
}

TEST(Simulated, MixedProgramsAreRightUnderAnySchedule) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    SimulatedProgram program(seed);
    program.add_random(10);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, MoreRanksThanAThreadTakesAtOnceAreRight) {
  for (std::uint64_t seed = 0; seed < seeds() / 15; ++seed) {
    SimulatedProgram program(seed, Flaw::kNone, 1, 9);
    program.add({{.count = 3}}, Variant::kOneShotWord);
    program.add_random(4);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, FusedRmsNormsAreRightBetweenOtherCalls) {
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    SimulatedProgram program(seed, Flaw::kNone, 1, seed % 16 == 15 ? 9 : 2);
    const Variant unfenced =
        program.ranks() <= kMaxLamportRanks ? Variant::kTwoShotLamport : Variant::kTwoShotBulk;
    for (const Variant variant : {unfenced, Variant::kTwoShotBulk, unfenced}) {
      program.add_rms_norm(variant);
      program.add_random(static_cast<int>(seed % 2));
    }
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, LamportCarriesWordsThatLookAbsentAndLeavesItsSlotsClear) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    SimulatedProgram program(seed);
    const Variant variant = seed / 15 % 2 == 0 ? Variant::kOneShotLamport : Variant::kTwoShotLamport;
    std::vector<std::vector<std::uint64_t>> words;
    for (int rank = 0; rank < program.ranks(); ++rank) words.push_back(words_with_sentinels(rank));
    program.add({{.count = 5'000}}, variant);  // several rounds
    program.add_sum_in_place(words, variant);
    program.add({{.count = 1'500}, true}, variant);
    ASSERT_TRUE(program.run()) << "seed " << seed;
    for (int rank = 0; rank < program.ranks(); ++rank) {
      ASSERT_EQ(words[rank], sums_with_sentinels(program.ranks())) << "seed " << seed;
      const SimulatedRank& own = program.simulator.rank(rank);
      const auto slots =
          std::span(own.staging)
              .subspan(own.device_comm.layout.lamport_slot(0, 0, SlotKind::kInput, 0) / sizeof(LlLine));
      ASSERT_TRUE(std::ranges::all_of(slots, [](LlLine line) { return (line.low | line.high) == 0; }));
    }
  }
}

TEST(Simulated, DataThatIsWrittenOnceForAllPeersIsRight) {
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    SimulatedProgram program(seed, Flaw::kNone, 1, 3);
    program.stage_all_through_host();
    program.add({{.count = 900}, seed % 2 == 0}, Variant::kTwoShotBulk);
    program.add({{Pattern::kAllGather, 200}, seed % 3 == 0}, Variant::kOneShotBulk);
    for (const SimulatedLaunch& launch : program.simulator.rank(0).launches)
      ASSERT_TRUE(std::get<CollectiveLaunch>(launch).work.shares_slots);
    program.add_rms_norm(Variant::kTwoShotBulk);
    program.add_random(8, /*registers=*/false);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

constexpr std::uint64_t kFourRanksOfEightThreads = 12;  ///< and every 15th seed from there

TEST(Simulated, SpecializedKernelsAreRightBesideGenericOnes) {
  for (std::uint64_t seed = kFourRanksOfEightThreads; seed < seeds(); seed += 15) {
    SimulatedProgram program(seed);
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
    SimulatedProgram program(seed);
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
    SimulatedProgram program(seed);
    program.add_group(false, 2);  // so small that only the fused launch uses the other channels
    if (seed % 2 == 0) program.add({{.count = 300}}, Variant::kTwoShotPacket);
    program.add_group(true, 2);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, TheRootOfAFusionOfBroadcastsNeverOverrunsItsPeers) {
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    SimulatedProgram program(seed);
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
    SimulatedProgram program(seed);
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
    SimulatedProgram program(seed);
    program.add_group(false);
    program.simulator.rank(1).launches.pop_back();
    for (int rank = 0; rank < program.ranks(); ++rank)
      program.simulator.rank(rank).device_comm.timeout_ticks = 50'000;
    ASSERT_TRUE(program.simulator.run()) << "seed " << seed;
    EXPECT_EQ(program.fault(0), Fault::kTimeout) << "seed " << seed;
  }
}

TEST(Simulated, AFailedFusionLeavesNoStatusForLaterOnes) {
  int timeouts = 0;
  for (std::uint64_t seed = 0; seed < seeds() / 3; ++seed) {
    SimulatedProgram program(seed);
    for (int i = 0; i < 3; ++i) program.add_group(true);
    // So short a timeout fails a wait at any point, also after the hashes have matched.
    for (int rank = 0; rank < program.ranks(); ++rank)
      program.simulator.rank(rank).device_comm.timeout_ticks = 100 << seed % 6;
    ASSERT_TRUE(program.simulator.run()) << "seed " << seed;
    for (int rank = 0; rank < program.ranks(); ++rank) {
      ASSERT_EQ(std::ranges::max(program.simulator.rank(rank).fusion_state), 0U) << "seed " << seed;
      timeouts += program.fault(rank) == Fault::kTimeout ? 1 : 0;
    }
  }
  EXPECT_GT(timeouts, 0);
}

TEST(Simulated, ATraceHasOneRecordForEachLaunch) {
  const auto log = std::make_unique<TraceLog>();
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    SimulatedProgram program(seed);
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
    SimulatedProgram program(seed);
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
    SimulatedProgram program(seed);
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

TEST(Simulated, ZeroCopyFindsItsAddressesAfterARingHasUsedTheirTable) {
  for (std::uint64_t seed = 0; seed < seeds() / 5; ++seed) {
    SimulatedProgram program(seed);
    program.add({{.count = 2'000}}, Variant::kRing);
    program.add({{.count = 2'048}}, Variant::kTwoShotBulk, -1, ~0ULL);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, PlantedFlawsAreNoticed) {
  for (const Flaw flaw : {Flaw::kNoRelease, Flaw::kNoBarrier, Flaw::kNoDrain}) {
    bool noticed = false;
    for (std::uint64_t seed = 0; seed < 30 && !noticed; ++seed) {
      SimulatedProgram program(seed, flaw);
      program.add_random(10, false);  // with a flaw, zero copy may follow a pointer that has yet to come
      noticed = !program.run();
    }
    EXPECT_TRUE(noticed) << "flaw " << static_cast<int>(flaw);
  }
}

TEST(Simulated, ProgramsAcrossHostsAreRightUnderAnySchedule) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    std::mt19937_64 random(seed);
    SimulatedProgram program(seed, Flaw::kNone, 2 + static_cast<int>(random() % 4));
    for (int i = 0; i < 6; ++i) {
      if (random() % 6 == 0) program.add_messages();
      program.add(random_scenario(random, program.ranks(), 600), random_routed_variant(random));
    }
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, TheDoubleTreesPipelineIsRightUnderAnySchedule) {
  for (std::uint64_t seed = 0; seed < seeds() / 5; ++seed) {
    SimulatedProgram program(seed, Flaw::kNone, 3 + static_cast<int>(seed % 7), 7);
    program.add({{.count = 3001, .type = ncclHalf, .op = ncclAvg}, true}, Variant::kDoubleTree);
    program.add({{.count = 2500, .type = ncclInt32, .op = ncclAvg}}, Variant::kDoubleTree);
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

TEST(Simulated, FusionsAcrossHostsAreRightHoweverRanksGroupTheirCalls) {
  for (std::uint64_t seed = 0; seed < seeds(); ++seed) {
    std::mt19937_64 random(seed);
    SimulatedProgram program(seed, Flaw::kNone, 2 + static_cast<int>(random() % 4));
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
    SimulatedProgram program(2, Flaw::kNone, 2);  // ranks 2 and 3 lead the two hosts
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
    SimulatedProgram program(seed);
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
    SimulatedProgram program(seed);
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
    SimulatedProgram early(seed);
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

TEST(Simulated, SmallMessagesOfSeveralPeersAreRightWithAPairForEachBlock) {
  for (std::uint64_t seed = 1; seed < seeds(); seed += 5) {  // three ranks, and a channel for each
    SimulatedProgram program(seed);
    for (int i = 0; i < 4; ++i) program.add_messages(/*cuts=*/1, /*max_bytes=*/250);
    for (const SimulatedLaunch& launch : program.simulator.rank(0).launches)
      ASSERT_TRUE(as_transfer_pairs(std::get<TransferLaunch>(launch).transfers, /*channels=*/3));
    program.add_messages();
    ASSERT_TRUE(program.run()) << "seed " << seed;
  }
}

/// Adds one launch for `messages`, and gives the rank a short timeout.
void add_transfers(Simulator& simulator, const MachineModel& machine, int rank,
                   std::span<const Message> messages) {
  simulator.rank(rank).launches.emplace_back(
      plan_transfers(machine, make_transfers(machine, rank, messages), {}, nullptr).front());
  simulator.rank(rank).device_comm.timeout_ticks = 20'000;
}

TEST(Simulated, AFailedPairPoisonsWhatOtherBlocksHaveReceived) {
  const MachineModel machine = tiny_machine(3, 4, false);
  Simulator simulator(machine, 1);
  const std::array<std::byte, 8> sent{};
  std::array<std::byte, 3 * sent.size()> received{};
  std::vector<Message> messages{{Transfer::Role::kSend, sent.data(), nullptr, sent.size(), 0}};
  add_transfers(simulator, machine, 1, messages);  // rank 2 never sends
  for (int peer = 0; peer < 3; ++peer)
    messages.push_back(
        {Transfer::Role::kReceive, nullptr, &received.at(peer * sent.size()), sent.size(), peer});
  add_transfers(simulator, machine, 0, messages);
  ASSERT_TRUE(as_transfer_pairs(std::get<TransferLaunch>(simulator.rank(0).launches[0]).transfers, 3));
  ASSERT_TRUE(simulator.run());
  EXPECT_EQ(static_cast<Fault>(simulator.rank(0).status.fault), Fault::kTimeout);
  EXPECT_EQ(std::ranges::count(received, Arithmetic{}.poison()), received.size());
}

TEST(Simulated, AFailureOnOneChannelStopsSendsOnAll) {
  for (const bool aborted : {false, true}) {
    // Rank 1 waits on one channel for rank 0, which never sends, and would then send to rank 2 on another.
    const MachineModel machine = tiny_machine(3, 4, false);
    Simulator simulator(machine, 1);
    std::array<std::byte, 8> data{};
    const auto add = [&](int rank, Transfer::Role role, int peer) {
      const Message message{role, data.data(), data.data(), data.size(), peer};
      add_transfers(simulator, machine, rank, {&message, 1});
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
