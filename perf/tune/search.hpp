// The search for tuning rules. Its only input is measured times, so tests can supply synthetic ones.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "settings/tuning_file.hpp"

namespace tutti::perf {

struct Candidate {
  Variant variant{};
  Grid grid;
};

/// The times of interleaved trials on three communicators. `baseline` and `control` both use the default
/// plan, so their difference measures noise.
struct TrialTimes {
  std::vector<double> baseline;
  std::vector<double> control;
  std::vector<double> candidate;
};

struct Comparison {
  double gain;   ///< relative speed-up over the faster default; lower quartile of the trials
  double noise;  ///< relative difference between the two defaults; upper quartile of the trials

  /// A smaller gain is not worth a rule, and can come from memory placement alone.
  static constexpr double kMinGain = 0.03;

  [[nodiscard]] bool is_win() const { return gain > noise && gain > kMinGain; }
};

Comparison compare_times(const TrialTimes& times);

/// Times a candidate against the default at `bytes`. With `checks`, throws if a result is wrong.
using Benchmark = std::function<TrialTimes(std::uint64_t bytes, bool checks)>;
/// Creates a new communicator that uses the candidate at every size.
using OpenBenchmark = std::function<Benchmark(const Candidate&)>;

/// The variants and grids to try for `kind`. Reductions exclude the ring, which rounds at every rank.
/// All-pairs, which connects every two ranks, is tried only for the collectives that need it.
std::vector<Candidate> list_candidates(Kind kind, const TuningKey& key, std::uint32_t threads);

/// `sizes` must ascend. The best of many candidates can be a fluke, so a winner gets a rule only if it wins
/// again on a new communicator.
std::vector<MeasuredRule> search(Kind kind, std::span<const Candidate> candidates,
                                 std::span<const std::uint64_t> sizes, const OpenBenchmark& open);

}  // namespace tutti::perf
