#include "stragglers.hpp"

#include <algorithm>
#include <numeric>

namespace tutti::command {

StragglerReport find_straggler(const std::vector<RankTrace>& ranks) {
  StragglerReport analysis{.lateness = std::vector<Lateness>(ranks.size())};
  for (const RankTrace& rank : ranks)
    analysis.span = std::max(analysis.span, rank.last - rank.first.value_or(0));
  if (ranks.size() < 2) return analysis;

  for (const auto& [collective, unused] : ranks[0].waits) {
    std::vector<double> waits;
    for (const RankTrace& rank : ranks) {
      if (const auto found = rank.waits.find(collective); found != rank.waits.end())
        waits.push_back(found->second);
    }
    if (waits.size() != ranks.size()) continue;
    const auto shortest = std::ranges::min_element(waits);
    const double others =
        (std::reduce(waits.begin(), waits.end()) - *shortest) / static_cast<double>(waits.size() - 1);
    Lateness& late = analysis.lateness[static_cast<std::size_t>(shortest - waits.begin())];
    ++analysis.collectives;
    ++late.came_last;
    late.delay += others - *shortest;
  }

  const auto worst = std::ranges::max_element(analysis.lateness, {}, &Lateness::delay);
  const auto contenders = std::ranges::count_if(
      analysis.lateness, [&](const Lateness& late) { return 2 * late.delay > worst->delay; });
  if (contenders == 1 && worst->delay > analysis.span / 20)
    analysis.straggler = worst - analysis.lateness.begin();
  return analysis;
}

}  // namespace tutti::command
