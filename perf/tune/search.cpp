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

struct Leader {
  Candidate candidate;
  double gain;
};

/// The winner at each size, if there is one.
std::vector<std::optional<Leader>> screen(std::span<const Candidate> candidates,
                                          std::span<const std::uint64_t> sizes, const OpenArena& open) {
  std::vector<std::optional<Leader>> leaders(sizes.size());
  for (const Candidate& candidate : candidates) {
    const Arena arena = open(candidate);
    double earlier = HUGE_VAL;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const std::uint64_t words = std::uint64_t{candidate.grid.blocks} * candidate.grid.threads;
      if (family_of(candidate.variant) == KernelFamily::kWord && sizes[i] > words * kPayloadBytes) break;
      const Contest contest = arena(sizes[i], false);
      const Judgement judgement = judge(contest);
      if (judgement.is_win() && judgement.gain > leaders[i].value_or(Leader{}).gain) {
        leaders[i] = {candidate, judgement.gain};
      }
      // One that is far behind, and falling further, would take ages at the larger sizes.
      const double lag = median(contest.candidate) / median(contest.standard);
      if (lag > 2 && lag > 1.1 * earlier) break;
      earlier = lag;
    }
  }
  return leaders;
}

/// Between a size and the one before, or as far below the first as that would be.
std::uint64_t border(std::span<const std::uint64_t> sizes, std::size_t index) {
  const std::size_t inner = std::clamp<std::size_t>(index, 1, std::max<std::size_t>(sizes.size() - 1, 1));
  const double step =
      sizes.size() > 1 ? std::sqrt(static_cast<double>(sizes[inner]) / static_cast<double>(sizes[inner - 1]))
                       : std::numbers::sqrt2;
  const double bytes = index < sizes.size() ? static_cast<double>(sizes[index]) / step
                                            : static_cast<double>(sizes.back()) * step;
  return static_cast<std::uint64_t>(std::ceil(bytes));
}

}  // namespace

Judgement judge(const Contest& contest) {
  std::vector<double> gains;
  std::vector<double> differences;
  for (std::size_t i = 0; i < contest.candidate.size(); ++i) {
    const auto [faster, slower] = std::minmax(contest.standard[i], contest.twin[i]);
    gains.push_back(faster / contest.candidate[i] - 1);
    differences.push_back(slower / faster - 1);
  }
  std::ranges::sort(gains);
  std::ranges::sort(differences, std::greater{});
  return {gains[gains.size() / 4], differences[differences.size() / 4]};
}

std::vector<Candidate> list_candidates(Kind kind, const TuningKey& key, std::uint32_t threads) {
  std::vector<Candidate> candidates;
  for (const Variant variant : kVariants) {
    if (!implements(variant, kind, key.ranks) ||
        (info_of(variant).rounding != Rounding::kOnce && reduces(kind)))
      continue;
    for (std::uint32_t blocks = key.channels; blocks >= 1; blocks /= 2) {
      for (std::uint32_t shape = threads; shape == threads || shape >= 128; shape /= 2) {
        candidates.push_back({variant, {blocks, shape}});
      }
    }
  }
  return candidates;
}

std::vector<TunedRule> search(Kind kind, std::span<const Candidate> candidates,
                              std::span<const std::uint64_t> sizes, const OpenArena& open) {
  const std::vector<std::optional<Leader>> leaders = screen(candidates, sizes, open);
  std::vector<TunedRule> rules;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::optional<Leader>& leader = leaders[i];
    if (!leader) continue;
    const Contest contest = open(leader->candidate)(sizes[i], true);
    const Judgement judgement = judge(contest);
    if (!judgement.is_win()) continue;
    rules.push_back({{kind, border(sizes, i), border(sizes, i + 1) - 1, leader->candidate.variant,
                      leader->candidate.grid},
                     median(contest.standard),
                     median(contest.candidate),
                     judgement.noise});
  }
  return rules;
}

}  // namespace tutti::perf
