#include "plan/placement.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace tutti {

Placement::Placement(std::span<const Location> locations)
    : ring_(locations.size()), ring_index_(locations.size()) {
  std::map<std::uint64_t, int> numbers;
  for (const Location& location : locations) {
    host_of_.push_back(numbers.try_emplace(location.host, static_cast<int>(numbers.size())).first->second);
  }
  std::iota(ring_.begin(), ring_.end(), 0);
  std::ranges::sort(ring_, {},
                    [&](int rank) { return std::tuple{host_of_[rank], locations[rank].ring_order, rank}; });

  for (int position = 0; position < ranks(); ++position) {
    ring_index_[ring_[position]] = position;
    if (host_of(ring_[position]) == std::ssize(host_start_)) host_start_.push_back(position);
  }
  host_start_.push_back(ranks());
  for (int host = 0; host < hosts(); ++host) {
    min_local_ranks_ = std::min(min_local_ranks_, host_start_[host + 1] - host_start_[host]);
    max_local_ranks_ = std::max(max_local_ranks_, host_start_[host + 1] - host_start_[host]);
  }
}

std::span<const int> Placement::ranks_on(int host) const {
  return {ring_.begin() + host_start_[host], ring_.begin() + host_start_[host + 1]};
}

std::vector<int> Placement::tree(int rank) const {
  const int host = host_of(rank);
  const std::span<const int> local_ranks = ranks_on(host);
  if (hosts() == 1) return {};
  if (rank != local_ranks[0]) return {local_ranks[0]};

  std::vector<int> found{ranks_on(RankMap::parent_of(host))[0]};
  const int first = RankMap::first_child_of(host);
  for (int child = first; child < std::min(first + RankMap::kTreeArity, hosts()); ++child) {
    found.push_back(ranks_on(child)[0]);
  }
  found.insert(found.end(), local_ranks.begin() + 1, local_ranks.end());
  return found;
}

std::vector<int> Placement::neighbours(int rank) const {
  std::vector<int> found = tree(rank);
  for (const int step : {-1, 1}) {
    found.push_back(after(rank, step));
    if (local_rank(rank) < min_local_ranks_)
      found.push_back(ranks_on((host_of(rank) + hosts() + step) % hosts())[local_rank(rank)]);
  }
  std::erase_if(found, [&](int other) { return host_of(other) == host_of(rank); });
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

std::vector<int> Placement::table(int rank) const {
  std::vector<int> all;
  for (const std::vector<int>& part : {ring_, ring_index_, host_of_, host_start_, tree(rank)}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

RankMap Placement::rank_map(int rank, const int* address) const {
  const std::size_t column = ring_.size();
  return {.ring = address,
          .ring_index = address + column,
          .host_of = address + 2 * column,
          .host_start = address + 3 * column,
          .tree = address + 3 * column + host_start_.size(),
          .degree = static_cast<int>(tree(rank).size()),
          .hosts = hosts(),
          .min_local_ranks = min_local_ranks_,
          .max_local_ranks = max_local_ranks_};
}

}  // namespace tutti
