// Builds a program of calls for the simulated GPU, runs it, and checks the results.
#pragma once

#include <algorithm>
#include <deque>

#include "algorithms/variants.hpp"
#include "harness/rms_norm.hpp"
#include "simulator/simulator.hpp"
#include "support/collective_of.hpp"
#include "support/math.hpp"
#include "support/random_scenario.hpp"

namespace tutti::test {

inline constexpr std::size_t kOneHostVariants = static_cast<std::size_t>(Variant::kRing) + 1;

/// Slots so small that a few hundred bytes take several blocks and rounds.
inline MachineModel tiny_machine(int ranks, std::uint32_t threads, bool fnuz) {
  return {.base_layout = StagingLayout(ranks, 3, {.ll = 128, .simple = 256, .fifo = 256}),
          .max_block_threads = threads,
          .link_model = {1, 1, 1, 1, 1, 1, false},
          .fnuz = fnuz};
}

inline MachineModel over_hosts(MachineModel machine, int hosts) {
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

inline Variant random_routed_variant(std::mt19937_64& random) {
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

class SimulatedProgram {
 public:
  explicit SimulatedProgram(std::uint64_t seed, Flaw flaw = Flaw::kNone, int hosts = 1, int min_ranks = 2)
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
      Work work = make_work(machine_, call, plan);
      if ((registered >> rank & 1) != 0) {
        simulator.rank(rank).buffers.emplace_back(trial.rank(rank).allocation);
        add_offers(work, rank, ranks_, [](const std::byte* begin, std::uint64_t) {
          return RegisteredRange{reinterpret_cast<std::uintptr_t>(begin), 0, 1};
        });
      }
      simulator.rank(rank).launches.emplace_back(CollectiveLaunch{work, plan.grid});
    }
  }

  void stage_all_through_host() { machine_.all_through_host = true; }

  /// `words` has each rank's buffer, which the caller checks.
  void add_sum_in_place(std::span<std::vector<std::uint64_t>> words, Variant variant) {
    machine_.choice.preferred = only(variant);
    for (int rank = 0; rank < ranks_; ++rank) {
      auto* const buffer = reinterpret_cast<std::byte*>(words[rank].data());
      const Collective call{.in = buffer, .out = buffer, .count = words[rank].size(), .type = ncclUint64};
      const Plan plan = plan_collective(machine_, call);
      simulator.rank(rank).launches.emplace_back(
          CollectiveLaunch{make_work(machine_, call, plan), plan.grid});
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
                                 : CollectiveLaunch{make_work(machine_, *rest[0], plan), plan.grid});
        rest = rest.subspan(fused ? fused->fusion.count : 1);
      }
    }
  }

  /// An uneven all-to-all, as sends and receives.
  void add_messages() {
    // Several messages in each direction share a FIFO. With 13 cuts they need the backlog.
    const std::size_t cuts = random_() % 4 == 0 ? 13 : 2;
    add_messages(cuts, 1500);
  }

  /// Each part has fewer than `max_bytes` in the mean, and is cut into `cuts` messages.
  void add_messages(std::size_t cuts, std::size_t max_bytes) {
    const Case call{Pattern::kAllToAllv, random_() % max_bytes, ncclUint8, ncclSum, 0, ranks_};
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

}  // namespace tutti::test
