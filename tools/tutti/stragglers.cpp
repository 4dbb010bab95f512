#include "stragglers.hpp"

#include <algorithm>
#include <numeric>

namespace tutti::command {

Inquiry find_straggler(const std::vector<RankTrace>& ranks) {
  Inquiry inquiry{.blames = std::vector<Blame>(ranks.size())};
  for (const RankTrace& rank : ranks)
    inquiry.span = std::max(inquiry.span, rank.last - rank.first.value_or(0));
  if (ranks.size() < 2) return inquiry;

  for (const auto& [collective, unused] : ranks[0].waits) {
    std::vector<double> waits;
    for (const RankTrace& rank : ranks) {
      if (const auto found = rank.waits.find(collective); found != rank.waits.end())
        waits.push_back(found->second);
    }
    if (waits.size() != ranks.size()) continue;
    const auto least = std::ranges::min_element(waits);
    const double others =
        (std::reduce(waits.begin(), waits.end()) - *least) / static_cast<double>(waits.size() - 1);
    Blame& blame = inquiry.blames[static_cast<std::size_t>(least - waits.begin())];
    ++inquiry.collectives;
    ++blame.came_last;
    blame.delay += others - *least;
  }

  const auto worst = std::ranges::max_element(inquiry.blames, {}, &Blame::delay);
  const auto rivals = std::ranges::count_if(
      inquiry.blames, [&](const Blame& blame) { return 2 * blame.delay > worst->delay; });
  if (rivals == 1 && worst->delay > inquiry.span / 20) inquiry.straggler = worst - inquiry.blames.begin();
  return inquiry;
}

}  // namespace tutti::command
