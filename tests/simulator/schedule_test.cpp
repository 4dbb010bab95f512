// The routed variants at any scale, with numbers in the place of pieces.
//
// Every input is a different pseudo-random number, and a hop adds its inputs. So a result is right only if
// each contribution has reached it exactly once. FIFOs have the minimum depth of a real FIFO.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <unordered_map>

#include "algorithms/variants.hpp"
#include "kernels/dispatch_routed.hpp"
#include "plan/make_work.hpp"
#include "plan/planner.hpp"
#include "support/collective_of.hpp"
#include "support/math.hpp"

namespace tutti::test {
namespace {

using Number = std::uint32_t;

class ScheduleRunner {
 public:
  /// A piece is one byte.
  ScheduleRunner(const Placement& placement, Variant variant, Kind kind, std::uint64_t bytes, int root,
                 std::uint16_t pipelined_pieces = 1)
      : placement_(placement),
        ranks_(static_cast<std::size_t>(placement.ranks())),
        in_(bytes * (input_has_part_per_rank(kind) ? ranks_ : 1)),
        out_(bytes * (output_has_part_per_rank(kind) ? ranks_ : 1)),
        work_{.in = in_.data(),
              .out = out_.data(),
              .bytes = bytes,
              .piece = 1,
              .root = root,
              .kind = kind,
              .variant = variant,
              .pipelined_pieces = pipelined_pieces},
        table_(placement.table(0)),
        states_(ranks_) {
    for (int rank = 0; rank < placement.ranks(); ++rank) {
      State& state = states_[rank];
      const std::vector<int> own = placement.table(rank);
      state.comm = {.rank = rank,
                    .layout = StagingLayout(placement.ranks(), 1, {}),
                    .rank_map = placement.rank_map(rank, table_.data())};
      // The ranks share the start of the table, and each keeps only the lists that differ.
      RankMap& map = state.comm.rank_map;
      const int* const first_list = map.tree;
      state.lists.assign(own.begin() + (first_list - table_.data()), own.end());
      for (const int** list : {&map.tree, &map.rail_trees[0].children, &map.rail_trees[1].children})
        *list = state.lists.data() + (*list - first_list);
      state.results.resize(out_.size());
    }
  }

  ::testing::AssertionResult run() {
    for (bool moved = true; moved;) {
      moved = false;
      for (int position = 0; position < placement_.ranks(); ++position)
        moved = advance(states_[table_[position]]) || moved;
    }
    for (const State& state : states_) {
      if (state.chunk < work_.bytes)
        return ::testing::AssertionFailure() << "rank " << state.comm.rank << " is deadlocked";
    }
    for (const Fifo& fifo : fifos_) {
      if (fifo.sent != fifo.received) return ::testing::AssertionFailure() << "a piece is left in a FIFO";
      if (!may_use(fifo))
        return ::testing::AssertionFailure() << fifo.from << " and " << fifo.to << " are no neighbours";
    }
    return check_results();
  }

  /// The maximum, over the hosts, of the pieces sent to other hosts.
  [[nodiscard]] std::uint64_t max_inter_host_pieces() const {
    std::vector<std::uint64_t> pieces(placement_.hosts());
    for (const Fifo& fifo : fifos_) {
      if (placement_.host_of(fifo.from) != placement_.host_of(fifo.to))
        pieces[placement_.host_of(fifo.from)] += fifo.sent;
    }
    return std::ranges::max(pieces);
  }

  /// The maximum, over the ranks, of the pieces sent to other hosts.
  [[nodiscard]] std::uint64_t max_network_pieces() const {
    return std::ranges::max_element(states_, {}, &State::network_pieces)->network_pieces;
  }

  /// The most network crossings in any chain of hops that wait for each other's pieces.
  [[nodiscard]] int network_steps() const {
    return std::ranges::max_element(states_, {}, &State::steps)->steps;
  }

 private:
  struct Piece {
    Number value;
    int steps;  ///< the network steps before it arrives
  };

  struct Fifo {
    int from;
    int to;
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    std::array<Piece, kFifoDepth> slots{};
  };

  struct State {
    DeviceComm comm;
    std::vector<int> lists;
    std::unordered_map<int, Fifo*> inbound;  ///< by sender
    std::vector<Number> results;
    std::uint64_t chunk = 0;
    int index = 0;
    int steps = 0;
    std::uint64_t network_pieces = 0;
  };

  static Number input(int rank, std::uint64_t at) {
    return static_cast<Number>(hash_combine(hash_combine(0, rank), at));
  }

  Fifo& fifo(int from, int to) {
    Fifo*& found = states_[to].inbound[from];
    if (found == nullptr) found = &fifos_.emplace_back(Fifo{from, to});
    return *found;
  }

  [[nodiscard]] bool may_use(const Fifo& fifo) const {
    return work_.variant == Variant::kAllPairs ||
           placement_.host_of(fifo.from) == placement_.host_of(fifo.to) ||
           (std::ranges::binary_search(placement_.neighbours(fifo.from), fifo.to) &&
            std::ranges::binary_search(placement_.neighbours(fifo.to), fifo.from));
  }

  bool advance(State& state) {
    const RoutedSchedule schedule(state.comm, work_);
    const int hops = schedule.hops();
    bool moved = false;
    for (; state.chunk < work_.bytes; state.chunk += schedule.chunk_bytes(), state.index = 0) {
      for (; state.index < hops; ++state.index, moved = true) {
        const Hop hop = schedule.hop(state.chunk, state.index);
        if (hop.bytes != 0 && !try_hop(state, hop)) return moved;
      }
    }
    return moved;
  }

  bool try_hop(State& state, const Hop& hop) {
    const int rank = state.comm.rank;
    for (int i = 0; i < hop.from.count(); ++i) {
      if (const Fifo& in = fifo(hop.from[i], rank); in.sent == in.received) return false;
    }
    for (int i = 0; i < hop.to.count(); ++i) {
      if (const Fifo& out = fifo(rank, hop.to[i]); out.sent == out.received + kFifoDepth) return false;
    }
    Number sum = 0;
    if (hop.own != nullptr)
      sum = hop.own_is_partial ? state.results.at(hop.own - work_.out) : input(rank, hop.own - work_.in);
    for (int i = 0; i < hop.from.count(); ++i) {
      Fifo& in = fifo(hop.from[i], rank);
      const Piece piece = in.slots.at(in.received++ % kFifoDepth);
      sum += piece.value;
      state.steps = std::max(state.steps, piece.steps);
    }
    for (int i = 0; i < hop.to.count(); ++i) {
      Fifo& out = fifo(rank, hop.to[i]);
      const int crossings = placement_.host_of(out.to) != placement_.host_of(rank) ? 1 : 0;
      out.slots.at(out.sent++ % kFifoDepth) = {sum, state.steps + crossings};
      state.network_pieces += crossings;
    }
    if (hop.out != nullptr) state.results.at(hop.out - work_.out) = sum;
    return true;
  }

  [[nodiscard]] ::testing::AssertionResult check_results() const {
    std::vector<Number> sums(reduces(work_.kind) ? in_.size() : 0);
    for (std::size_t at = 0; at < sums.size(); ++at) {
      for (int rank = 0; rank < placement_.ranks(); ++rank) sums[at] += input(rank, at);
    }
    for (int rank = 0; rank < placement_.ranks(); ++rank) {
      for (std::size_t at = 0; at < out_.size(); ++at) {
        const std::size_t from =
            at % work_.bytes + (input_has_part_per_rank(work_.kind) ? rank * work_.bytes : 0);
        const int source =
            output_has_part_per_rank(work_.kind) ? static_cast<int>(at / work_.bytes) : work_.root;
        const Number wanted = reduces(work_.kind) ? sums[from] : input(source, from);
        if (states_[rank].results[at] == (work_.has_output(rank) ? wanted : 0)) continue;
        return ::testing::AssertionFailure() << "rank " << rank << " is wrong at " << at;
      }
    }
    return ::testing::AssertionSuccess();
  }

  const Placement& placement_;
  std::size_t ranks_;
  std::vector<std::byte> in_;  ///< only their addresses are used
  std::vector<std::byte> out_;
  Work work_;
  std::vector<int> table_;
  std::deque<Fifo> fifos_;
  std::vector<State> states_;
};

/// Assigns ranks at random to hosts of the given sizes, in a random ring order on each host.
Placement shuffled(const std::vector<int>& sizes, std::mt19937& random) {
  std::vector<Placement::Location> places;
  for (std::size_t host = 0; host < sizes.size(); ++host) {
    for (int i = 0; i < sizes[host]; ++i) places.push_back({host, static_cast<int>(random() % 100)});
  }
  std::ranges::shuffle(places, random);
  return Placement(places);
}

TEST(Schedules, AreRightForAnyPlacement) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<int> sizes(1 + random() % 16);
    const unsigned min_size = 1 + random() % 3;
    for (int& size : sizes) size = static_cast<int>(min_size + random() % 4);
    const Placement placement = shuffled(sizes, random);
    for (const Variant variant :
         {Variant::kRing, Variant::kHierarchical, Variant::kTree, Variant::kAllPairs, Variant::kDoubleTree}) {
      for (std::size_t number = 0; number < 8; ++number) {
        const auto kind = static_cast<Kind>(number);
        if (!implements(variant, kind, placement.ranks(), placement.hosts())) continue;
        const std::uint64_t bytes =
            1 + random() % (input_has_part_per_rank(kind) || output_has_part_per_rank(kind) ? 5 : 150);
        const int root = has_root(kind) ? static_cast<int>(random() % placement.ranks()) : 0;
        ASSERT_TRUE(ScheduleRunner(placement, variant, kind, bytes, root, 1 + random() % 20).run())
            << "round " << round << ", " << name_of(variant) << ", kind " << number;
      }
    }
  }
}

Placement even_hosts(int hosts, int local_ranks) {
  std::vector<Placement::Location> places;
  for (int rank = 0; rank < hosts * local_ranks; ++rank)
    places.push_back({static_cast<std::uint64_t>(rank / local_ranks)});
  return Placement(places);
}

TEST(Schedules, TheDoubleTreeTakesLogarithmicStepsAndLoadsEveryNicAlike) {
  constexpr int kRails = 3;
  constexpr int kPieces = 5;  // on each tree
  for (int hosts = 2; hosts <= 130; ++hosts) {
    const Placement placement = even_hosts(hosts, kRails);
    ScheduleRunner runner(placement, Variant::kDoubleTree, Kind::kAllReduce, 2 * kRails * kPieces, 0,
                          kPieces);
    ASSERT_TRUE(runner.run()) << hosts;
    EXPECT_LE(runner.network_steps(), 2 * static_cast<int>(std::log2(hosts)) + kPieces - 1) << hosts;
    EXPECT_EQ(runner.max_network_pieces(), std::min(hosts, 4) * kPieces) << hosts;
    for (int rank = 0; rank < placement.ranks(); ++rank) {
      if (placement.local_rank(rank) != 1)
        continue;  // the others also have neighbours in the ring or the tree
      EXPECT_LE(placement.neighbours(rank).size(), 5U) << hosts;
    }
  }
}

/// Plans an all-reduce for hosts of eight GPUs and runs the schedule of one block. Prints the network steps
/// and the bytes that the busiest rank sends to other hosts, and returns both.
std::pair<int, std::uint64_t> measure_all_reduce(int hosts, std::uint64_t bytes, VariantChoice choice = {}) {
  const MachineModel machine = model_machine({.ranks = 8 * hosts,
                                              .interconnect = Interconnect::kGpuLinks,
                                              .max_block_threads = 512,
                                              .compute_units = 132,
                                              .choice = choice,
                                              .placement = even_hosts(hosts, 8)});
  const Collective call{.count = bytes / sizeof(float)};
  const Plan plan = plan_collective(machine, call);
  const std::uint64_t row_bytes = std::uint64_t{plan.piece} * plan.grid.blocks;
  ScheduleRunner runner(machine.placement, plan.variant, call.kind, ceil_div(bytes, row_bytes), 0,
                        make_work(machine, call, plan).pipelined_pieces);
  EXPECT_TRUE(runner.run());
  const std::uint64_t sent = runner.max_network_pieces() * row_bytes;
  fmt::print("{:>6} ranks {:>11} bytes  {:<13}{:>5} steps {:>10} bytes sent {:>7.0f} us predicted\n",
             8 * hosts, bytes, name_of(plan.variant), runner.network_steps(), sent, plan.microseconds);
  return {runner.network_steps(), sent};
}

TEST(Huge, AllReduceStepsGrowWithTheLogarithmOfTheHosts) {
  for (const int hosts : {128, 2048}) {
    const int limit = 2 * static_cast<int>(std::log2(hosts));
    EXPECT_LE(measure_all_reduce(hosts, kKiB).first, limit);
    for (const std::uint64_t bytes : {kMiB, 16 * kMiB}) {
      const auto [steps, sent] = measure_all_reduce(hosts, bytes);
      EXPECT_LE(steps, limit);
      EXPECT_LE(sent, 2 * bytes / 8);
    }
    EXPECT_LE(measure_all_reduce(hosts, 1024 * kMiB).second, 2 * 1024 / 8 * kMiB);
  }
  EXPECT_EQ(measure_all_reduce(128, 16 * kMiB, {only(Variant::kHierarchical)}).first, 2 * 127);
}

struct LargeCase {
  Variant variant;
  Kind kind;
  std::uint64_t bytes;
  bool uneven = false;
};

class SchedulesFor4096Ranks : public ::testing::TestWithParam<LargeCase> {};

TEST_P(SchedulesFor4096Ranks, AreRight) {
  const auto [variant, kind, bytes, uneven] = GetParam();
  std::mt19937 random(2);
  std::vector<int> sizes(512, 8);
  for (std::size_t host = 0; uneven && host < sizes.size(); host += 2) {
    sizes[host] -= static_cast<int>(host % 5);
    sizes[host + 1] += static_cast<int>(host % 5);
  }
  const Placement placement = shuffled(sizes, random);
  ASSERT_EQ(placement.ranks(), 4096);
  ScheduleRunner runner(placement, variant, kind, bytes, has_root(kind) ? 4001 : 0);
  ASSERT_TRUE(runner.run());
  if (variant == Variant::kHierarchical && kind == Kind::kAllReduce) {
    EXPECT_EQ(runner.max_inter_host_pieces(), 2 * bytes * 511 / 512);  // the lower bound
  }
}

INSTANTIATE_TEST_SUITE_P(All, SchedulesFor4096Ranks,
                         ::testing::Values(LargeCase{Variant::kHierarchical, Kind::kAllReduce, 4096},
                                           LargeCase{Variant::kHierarchical, Kind::kAllReduce, 2048, true},
                                           LargeCase{Variant::kHierarchical, Kind::kAllGather, 1, true},
                                           LargeCase{Variant::kHierarchical, Kind::kReduceScatter, 1, true},
                                           LargeCase{Variant::kHierarchical, Kind::kBroadcast, 50, true},
                                           LargeCase{Variant::kHierarchical, Kind::kReduce, 50, true},
                                           LargeCase{Variant::kTree, Kind::kAllReduce, 10, true},
                                           LargeCase{Variant::kTree, Kind::kBroadcast, 10, true},
                                           LargeCase{Variant::kTree, Kind::kReduce, 10, true},
                                           LargeCase{Variant::kDoubleTree, Kind::kAllReduce, 100, true},
                                           LargeCase{Variant::kRing, Kind::kAllReduce, 100},
                                           LargeCase{Variant::kAllPairs, Kind::kAllReduce, 100},
                                           LargeCase{Variant::kAllPairs, Kind::kGather, 1},
                                           LargeCase{Variant::kAllPairs, Kind::kScatter, 1}));

}  // namespace
}  // namespace tutti::test
