#include "plan/placement.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace tutti {

Placement::Placement(std::span<const Place> places) : order_(places.size()), seats_(places.size()) {
  std::map<std::uint64_t, int> numbers;
  for (const Place& place : places) {
    homes_.push_back(numbers.try_emplace(place.host, static_cast<int>(numbers.size())).first->second);
  }
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int rank) { return std::tuple{homes_[rank], places[rank].turn, rank}; });

  for (int seat = 0; seat < ranks(); ++seat) {
    seats_[order_[seat]] = seat;
    if (home(order_[seat]) == std::ssize(starts_)) starts_.push_back(seat);
  }
  starts_.push_back(ranks());
  for (int host = 0; host < hosts(); ++host) {
    fewest_ = std::min(fewest_, starts_[host + 1] - starts_[host]);
    most_ = std::max(most_, starts_[host + 1] - starts_[host]);
  }
}

std::span<const int> Placement::ranks_on(int host) const {
  return {order_.begin() + starts_[host], order_.begin() + starts_[host + 1]};
}

std::vector<int> Placement::tree(int rank) const {
  const int host = home(rank);
  const std::span<const int> fellows = ranks_on(host);
  if (hosts() == 1) return {};
  if (rank != fellows[0]) return {fellows[0]};

  std::vector<int> found{ranks_on(Seating::parent_of(host))[0]};
  const int first = Seating::first_child_of(host);
  for (int child = first; child < std::min(first + Seating::kBranches, hosts()); ++child) {
    found.push_back(ranks_on(child)[0]);
  }
  found.insert(found.end(), fellows.begin() + 1, fellows.end());
  return found;
}

std::vector<int> Placement::neighbours(int rank) const {
  std::vector<int> found = tree(rank);
  for (const int step : {-1, 1}) {
    found.push_back(after(rank, step));
    if (index(rank) < fewest_)
      found.push_back(ranks_on((home(rank) + hosts() + step) % hosts())[index(rank)]);
  }
  std::erase_if(found, [&](int other) { return home(other) == home(rank); });
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

std::vector<int> Placement::table(int rank) const {
  std::vector<int> all;
  for (const std::vector<int>& part : {order_, seats_, homes_, starts_, tree(rank)}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Seating Placement::seating(int rank, const int* address) const {
  const std::size_t column = order_.size();
  return {.order = address,
          .seats = address + column,
          .homes = address + 2 * column,
          .starts = address + 3 * column,
          .tree = address + 3 * column + starts_.size(),
          .degree = static_cast<int>(tree(rank).size()),
          .hosts = hosts(),
          .fewest = fewest_,
          .most = most_};
}

}  // namespace tutti
