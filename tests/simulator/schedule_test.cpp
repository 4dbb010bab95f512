// The routed variants at any scale, with numbers in the place of pieces.
//
// Every input is a different pseudo-random number, and a hop adds its inputs. So a result is right only if
// each contribution has reached it exactly once. FIFOs have the minimum depth of a real FIFO.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "algorithms/variants.hpp"
#include "kernels/dispatch_routed.hpp"
#include "plan/planner.hpp"
#include "support/math.hpp"

namespace tutti::test {
namespace {

using Number = std::uint32_t;

class ScheduleRunner {
 public:
  ScheduleRunner(const Placement& placement, Variant variant, Kind kind, std::uint64_t bytes, int root)
      : placement_(placement),
        ranks_(static_cast<std::size_t>(placement.ranks())),
        in_(bytes * (input_is_split(kind) ? ranks_ : 1)),
        out_(bytes * (output_is_split(kind) ? ranks_ : 1)),
        work_{.in = in_.data(),
              .out = out_.data(),
              .bytes = bytes,
              .piece = 1,
              .root = root,
              .kind = kind,
              .variant = variant},
        table_(placement.table(0)),
        fifo_numbers_(ranks_ * ranks_),
        states_(ranks_) {
    for (int rank = 0; rank < placement.ranks(); ++rank) {
      State& state = states_[rank];
      const std::vector<int> own = placement.table(rank);
      state.comm = {.rank = rank,
                    .layout = StagingLayout(placement.ranks(), 1, {}),
                    .rank_map = placement.rank_map(rank, table_.data())};
      state.tree.assign(own.end() - state.comm.rank_map.degree, own.end());
      state.comm.rank_map.tree = state.tree.data();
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

 private:
  struct Fifo {
    int from;
    int to;
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    std::array<Number, kFifoDepth> slots{};
  };

  struct State {
    DeviceComm comm;
    std::vector<int> tree;
    std::vector<Number> results;
    std::uint64_t chunk = 0;
    int index = 0;
  };

  static Number input(int rank, std::uint64_t at) {
    return static_cast<Number>(hash_combine(hash_combine(0, rank), at));
  }

  Fifo& fifo(int from, int to) {
    std::uint32_t& number = fifo_numbers_[from * ranks_ + to];
    if (number == 0) {
      fifos_.push_back({from, to});
      number = static_cast<std::uint32_t>(fifos_.size());
    }
    return fifos_[number - 1];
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
      sum += in.slots.at(in.received++ % kFifoDepth);
    }
    for (int i = 0; i < hop.to.count(); ++i) {
      Fifo& out = fifo(rank, hop.to[i]);
      out.slots.at(out.sent++ % kFifoDepth) = sum;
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
        const std::size_t from = at % work_.bytes + (input_is_split(work_.kind) ? rank * work_.bytes : 0);
        const int source = output_is_split(work_.kind) ? static_cast<int>(at / work_.bytes) : work_.root;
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
  std::vector<std::uint32_t> fifo_numbers_;
  std::vector<Fifo> fifos_;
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
         {Variant::kRing, Variant::kHierarchical, Variant::kTree, Variant::kAllPairs}) {
      for (std::size_t number = 0; number < 8; ++number) {
        const auto kind = static_cast<Kind>(number);
        if (!implements(variant, kind, placement.ranks(), placement.hosts())) continue;
        const std::uint64_t bytes = 1 + random() % (input_is_split(kind) || output_is_split(kind) ? 5 : 150);
        const int root = has_root(kind) ? static_cast<int>(random() % placement.ranks()) : 0;
        ASSERT_TRUE(ScheduleRunner(placement, variant, kind, bytes, root).run())
            << "round " << round << ", " << name_of(variant) << ", kind " << number;
      }
    }
  }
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
                                           LargeCase{Variant::kRing, Kind::kAllReduce, 100},
                                           LargeCase{Variant::kAllPairs, Kind::kAllReduce, 100},
                                           LargeCase{Variant::kAllPairs, Kind::kGather, 1},
                                           LargeCase{Variant::kAllPairs, Kind::kScatter, 1}));

}  // namespace
}  // namespace tutti::test
