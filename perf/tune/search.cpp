#include "tune/search.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "algorithms/variants.hpp"
#include "plan/planner.hpp"
#include "results.hpp"

namespace tutti::perf {
namespace {

struct Winner {
  Candidate candidate;
  double gain;
};

/// The winner at each size, if there is one.
std::vector<std::optional<Winner>> find_winners(std::span<const Candidate> candidates,
                                                std::span<const std::uint64_t> sizes,
                                                const OpenBenchmark& open) {
  std::vector<std::optional<Winner>> winners(sizes.size());
  for (const Candidate& candidate : candidates) {
    const Benchmark benchmark = open(candidate);
    double previous_slowdown = HUGE_VAL;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const std::uint64_t words = std::uint64_t{candidate.grid.blocks} * candidate.grid.threads;
      if (family_of(candidate.variant) == KernelFamily::kWord && sizes[i] > words * kLlWordBytes) break;
      const TrialTimes times = benchmark(sizes[i], false);
      const Comparison comparison = compare_times(times);
      if (comparison.is_win() && comparison.gain > winners[i].value_or(Winner{}).gain) {
        winners[i] = {candidate, comparison.gain};
      }
      // Drop a candidate that is far behind and getting worse: the larger sizes would take very long.
      const double slowdown = median(times.candidate) / median(times.baseline);
      if (slowdown > 2 && slowdown > 1.1 * previous_slowdown) break;
      previous_slowdown = slowdown;
    }
  }
  return winners;
}

/// The geometric mean of sizes[index - 1] and sizes[index], extrapolated at both ends of `sizes`.
std::uint64_t size_boundary(std::span<const std::uint64_t> sizes, std::size_t index) {
  const std::size_t inner = std::clamp<std::size_t>(index, 1, std::max<std::size_t>(sizes.size() - 1, 1));
  const double step =
      sizes.size() > 1 ? std::sqrt(static_cast<double>(sizes[inner]) / static_cast<double>(sizes[inner - 1]))
                       : std::numbers::sqrt2;
  const double bytes = index < sizes.size() ? static_cast<double>(sizes[index]) / step
                                            : static_cast<double>(sizes.back()) * step;
  return static_cast<std::uint64_t>(std::ceil(bytes));
}

}  // namespace

Comparison compare_times(const TrialTimes& times) {
  std::vector<double> gains;
  std::vector<double> differences;
  for (std::size_t i = 0; i < times.candidate.size(); ++i) {
    const auto [faster, slower] = std::minmax(times.baseline[i], times.control[i]);
    gains.push_back(faster / times.candidate[i] - 1);
    differences.push_back(slower / faster - 1);
  }
  std::ranges::sort(gains);
  std::ranges::sort(differences, std::greater{});
  return {gains[gains.size() / 4], differences[differences.size() / 4]};
}

std::vector<Candidate> list_candidates(Kind kind, const TuningKey& key, std::uint32_t threads) {
  std::vector<Candidate> candidates;
  for (const Variant variant : kVariants) {
    const VariantInfo& info = info_of(variant);
    if (!implements(variant, kind, key.ranks, key.fabric ? key.fabric->hosts : 1)) continue;
    if (info.rounding == Rounding::kPerRank && reduces(kind)) continue;
    if (info.connects_all_pairs && (kRingKinds & kind_bit(kind)) != 0) continue;
    for (std::uint32_t blocks = key.channels; blocks >= 1; blocks /= 2) {
      for (std::uint32_t shape = threads; shape == threads || shape >= 128; shape /= 2) {
        candidates.push_back({variant, {blocks, shape}});
      }
    }
  }
  return candidates;
}

std::vector<MeasuredRule> search(Kind kind, std::span<const Candidate> candidates,
                                 std::span<const std::uint64_t> sizes, const OpenBenchmark& open) {
  const std::vector<std::optional<Winner>> winners = find_winners(candidates, sizes, open);
  std::vector<MeasuredRule> rules;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::optional<Winner>& winner = winners[i];
    if (!winner) continue;
    const TrialTimes times = open(winner->candidate)(sizes[i], true);
    const Comparison comparison = compare_times(times);
    if (!comparison.is_win()) continue;
    rules.push_back({{kind, size_boundary(sizes, i), size_boundary(sizes, i + 1) - 1,
                      winner->candidate.variant, winner->candidate.grid},
                     median(times.baseline),
                     median(times.candidate),
                     comparison.noise});
  }
  return rules;
}

}  // namespace tutti::perf
