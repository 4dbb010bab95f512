// One rank's use of an overlap, with the identity for its GEMM: it copies rows.
#pragma once

#include <tutti/overlap.h>

#include <deque>
#include <functional>
#include <numeric>

#include "support/team.hpp"

namespace tutti::test {

class Site {
 public:
  Site(const Team& team, int rank, const tuttiOverlapConfig_t& wanted)
      : config(wanted),
        stream(team.stream(rank)),
        team_(team),
        rank_(rank),
        part_(config.rows / team.size() * config.columns),
        source_(values_of(rank, 0)),
        matrix_(source_.size(), -1),
        shard_(part_, -1),
        product_(source_.size(), -1) {
    args = {.gemm = gemm, .user = this, .matrix = matrix_.data(), .shard = shard_.data()};
  }
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site() { EXPECT_OK(tuttiOverlapDestroy(overlap)); }

  ncclResult_t create() { return tuttiOverlapCreate(&overlap, team_.comm(rank_), &config, &args, stream); }
  [[nodiscard]] ncclResult_t launch() const { return tuttiOverlapLaunch(overlap, &args, stream); }
  [[nodiscard]] ncclResult_t start() const { return tuttiOverlapStart(overlap, &args, stream); }
  [[nodiscard]] ncclResult_t wait() const { return tuttiOverlapWait(overlap, stream); }

  [[nodiscard]] double stat(tuttiOverlapStat_t which) const {
    double value = -1;
    EXPECT_OK(tuttiOverlapGetStat(overlap, which, &value));
    return value;
  }

  /// New inputs, so that what an earlier launch has left is wrong.
  void load(int turn) {
    turn_ = turn;
    const std::vector<int> values = values_of(rank_, turn);
    source_.write(values);
    if (config.kind == tuttiAllGatherGemm) shard_.write(part_of(values, rank_));
    if (args.gemm == nullptr) matrix_.write(values);
  }

  [[nodiscard]] bool is_right() const {
    std::vector<int> sum(source_.size());
    std::vector<int> gathered;
    for (int rank = 0; rank < team_.size(); ++rank) {
      const std::vector<int> values = values_of(rank, turn_);
      std::ranges::transform(sum, values, sum.begin(), std::plus{});
      std::ranges::copy(part_of(values, rank), std::back_inserter(gathered));
    }
    if (config.kind == tuttiGemmAllReduce) return matrix_.read() == sum;
    if (config.kind == tuttiGemmReduceScatter) return shard_.read() == part_of(sum, rank_);
    return (args.gemm != nullptr ? product_ : matrix_).read() == gathered;
  }

  tuttiOverlapConfig_t config;
  tuttiOverlapArgs_t args{};
  tuttiStream_t stream;
  tuttiOverlap_t overlap = nullptr;
  /// Follows each copy, and gives the GEMM's result.
  std::function<ncclResult_t(const tuttiRows_t&)> after = [](const tuttiRows_t&) { return ncclSuccess; };

 private:
  static ncclResult_t gemm(const tuttiRows_t* rows, void* user, tuttiStream_t on) {
    const Site& self = *static_cast<Site*>(user);
    const std::size_t first = rows->first * self.config.columns;
    const bool gathers = self.config.kind == tuttiAllGatherGemm;
    const void* from = gathers ? rows->data : self.source_.data() + first;
    void* to = gathers ? self.product_.data() + first : rows->data;
    // Among one rank, this is a copy that is queued.
    EXPECT_OK(ncclAllGather(from, to, rows->count * self.config.columns, ncclInt, self.copier_.comm(0), on));
    return self.after(*rows);
  }

  [[nodiscard]] std::vector<int> values_of(int rank, int turn) const {
    std::vector<int> values(config.rows * config.columns);
    std::iota(values.begin(), values.end(), (rank + 1) * 1'000'003 + turn * 7);
    return values;
  }

  [[nodiscard]] std::vector<int> part_of(std::span<const int> values, int rank) const {
    const auto part = values.subspan(rank * part_, part_);
    return {part.begin(), part.end()};
  }

  const Team& team_;
  int rank_;
  int turn_ = 0;
  std::size_t part_;  ///< elements in a shard
  Team copier_{1};
  Array<int> source_;
  Array<int> matrix_;
  Array<int> shard_;
  Array<int> product_;
};

/// A team with a site for each rank.
struct Sites {
  Sites(int ranks, const tuttiOverlapConfig_t& config) : team(ranks) {
    for (int rank = 0; rank < ranks; ++rank) all.emplace_back(team, rank, config);
  }

  template <class Body>
  void each(Body body) {
    team.each([&](int rank) {
      body(all[rank]);
      harness::synchronize(all[rank].stream);
    });
  }

  void create() {
    each([](Site& site) { ASSERT_OK(site.create()); });
  }

  /// Whether `body`, on all ranks, turns fresh inputs into the right outputs.
  template <class Body>
  bool get_it_right(Body body) {
    ++turn;
    for (Site& site : all) site.load(turn);
    each(body);
    return std::ranges::all_of(all, &Site::is_right);
  }

  bool launch_right() {
    return get_it_right([](Site& site) { EXPECT_OK(site.launch()); });
  }

  Team team;
  std::deque<Site> all;
  int turn = 0;
};

}  // namespace tutti::test
