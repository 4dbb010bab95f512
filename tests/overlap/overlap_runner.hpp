// Runs an overlap on one rank or on all. The GEMM is the identity: it copies rows.
#pragma once

#include <tutti/overlap.h>

#include <deque>
#include <functional>
#include <numeric>

#include "support/test_comm.hpp"

namespace tutti::test {

class OverlapRunner {
 public:
  OverlapRunner(const TestComm& world, int rank, const tuttiOverlapConfig_t& wanted)
      : config(wanted),
        stream(world.stream(rank)),
        world_(world),
        rank_(rank),
        part_(config.rows / world.size() * config.columns),
        source_(values_of(rank, 0)),
        matrix_(source_.size(), -1),
        shard_(part_, -1),
        product_(source_.size(), -1) {
    args = {.gemm = gemm, .user = this, .matrix = matrix_.data(), .shard = shard_.data()};
  }
  OverlapRunner(const OverlapRunner&) = delete;
  OverlapRunner& operator=(const OverlapRunner&) = delete;
  ~OverlapRunner() { EXPECT_OK(tuttiOverlapDestroy(overlap)); }

  ncclResult_t create() { return tuttiOverlapCreate(&overlap, world_.comm(rank_), &config, &args, stream); }
  [[nodiscard]] ncclResult_t launch() const { return tuttiOverlapLaunch(overlap, &args, stream); }
  [[nodiscard]] ncclResult_t start() const { return tuttiOverlapStart(overlap, &args, stream); }
  [[nodiscard]] ncclResult_t wait() const { return tuttiOverlapWait(overlap, stream); }

  [[nodiscard]] double stat(tuttiOverlapStat_t which) const {
    double value = -1;
    EXPECT_OK(tuttiOverlapGetStat(overlap, which, &value));
    return value;
  }

  /// Writes new inputs, so that the outputs of an earlier launch are wrong.
  void load(int iteration) {
    iteration_ = iteration;
    const std::vector<int> values = values_of(rank_, iteration);
    source_.write(values);
    if (config.kind == tuttiAllGatherGemm) shard_.write(part_of(values, rank_));
    if (args.gemm == nullptr) matrix_.write(values);
  }

  [[nodiscard]] bool is_right() const {
    std::vector<int> sum(source_.size());
    std::vector<int> gathered;
    for (int rank = 0; rank < world_.size(); ++rank) {
      const std::vector<int> values = values_of(rank, iteration_);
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
  /// Called after each copy. The GEMM callback returns its result.
  std::function<ncclResult_t(const tuttiRows_t&)> after = [](const tuttiRows_t&) { return ncclSuccess; };

 private:
  static ncclResult_t gemm(const tuttiRows_t* rows, void* user, tuttiStream_t on) {
    const OverlapRunner& self = *static_cast<OverlapRunner*>(user);
    const std::size_t first = rows->first * self.config.columns;
    const bool gathers = self.config.kind == tuttiAllGatherGemm;
    const void* from = gathers ? rows->data : self.source_.data() + first;
    void* to = gathers ? self.product_.data() + first : rows->data;
    // An all-gather on one rank is a stream-ordered copy.
    EXPECT_OK(ncclAllGather(from, to, rows->count * self.config.columns, ncclInt, self.copier_.comm(0), on));
    return self.after(*rows);
  }

  [[nodiscard]] std::vector<int> values_of(int rank, int iteration) const {
    std::vector<int> values(config.rows * config.columns);
    std::iota(values.begin(), values.end(), (rank + 1) * 1'000'003 + iteration * 7);
    return values;
  }

  [[nodiscard]] std::vector<int> part_of(std::span<const int> values, int rank) const {
    const auto part = values.subspan(rank * part_, part_);
    return {part.begin(), part.end()};
  }

  const TestComm& world_;
  int rank_;
  int iteration_ = 0;
  std::size_t part_;  ///< elements in a shard
  TestComm copier_{1};
  Array<int> source_;
  Array<int> matrix_;
  Array<int> shard_;
  Array<int> product_;
};

/// A communicator with an OverlapRunner for each rank.
struct OverlapRunners {
  OverlapRunners(int ranks, const tuttiOverlapConfig_t& config) : world(ranks) {
    for (int rank = 0; rank < ranks; ++rank) all.emplace_back(world, rank, config);
  }

  template <class Body>
  void each(Body body) {
    world.each([&](int rank) {
      body(all[rank]);
      harness::synchronize(all[rank].stream);
    });
  }

  void create() {
    each([](OverlapRunner& runner) { ASSERT_OK(runner.create()); });
  }

  /// Whether `body`, on all ranks, turns fresh inputs into the right outputs.
  template <class Body>
  bool is_right_after(Body body) {
    ++iteration;
    for (OverlapRunner& runner : all) runner.load(iteration);
    each(body);
    return std::ranges::all_of(all, &OverlapRunner::is_right);
  }

  bool launch_is_right() {
    return is_right_after([](OverlapRunner& runner) { EXPECT_OK(runner.launch()); });
  }

  TestComm world;
  std::deque<OverlapRunner> all;
  int iteration = 0;
};

}  // namespace tutti::test
