#include "plan/placement.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <tuple>

namespace tutti {
namespace {

// A binary tree whose nodes are numbered 1 to `size` in order from left to right, so that most edges join
// hosts with close numbers. It is a perfect tree without the nodes above `size`: a node's lowest set bit
// gives its level, and odd nodes are leaves.

int lowest_bit(int node) { return node & -node; }

/// 0 for the root.
int parent_node(int node, int size) {
  while (2 * lowest_bit(node) <= size) {
    node = (node - lowest_bit(node)) | 2 * lowest_bit(node);
    if (node <= size) return node;
  }
  return 0;
}

std::vector<int> child_nodes(int node, int size) {
  int distance = lowest_bit(node) / 2;
  if (distance == 0) return {};
  std::vector<int> children{node - distance};
  while (node + distance > size) distance /= 2;
  if (distance != 0) children.push_back(node + distance);
  return children;
}

}  // namespace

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

Placement::RailTree Placement::rail_tree(int rank, int which) const {
  // The second tree is the first shifted by one host, so a host that has children in one is a leaf in the
  // other.
  const int own_node = (host_of(rank) + which) % hosts() + 1;
  const int rail = local_rank(rank);
  const auto rank_at = [&](int node) { return ranks_on((node - 1 - which + hosts()) % hosts())[rail]; };

  RailTree found;
  for (int node = parent_node(own_node, hosts()); node != 0; node = parent_node(node, hosts())) ++found.depth;
  if (hosts() == 1 || rail >= min_local_ranks_) return found;
  if (found.depth != 0) found.parent = rank_at(parent_node(own_node, hosts()));
  for (const int node : child_nodes(own_node, hosts())) found.children.push_back(rank_at(node));
  std::ranges::remove_copy(ranks_on(host_of(rank)), std::back_inserter(found.children), rank);
  return found;
}

std::vector<int> Placement::neighbours(int rank) const {
  std::vector<int> found = tree(rank);
  for (const RailTree& one : {rail_tree(rank, 0), rail_tree(rank, 1)}) {
    if (one.parent >= 0) found.push_back(one.parent);
    found.insert(found.end(), one.children.begin(), one.children.end());
  }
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
  for (const std::vector<int>& part : {ring_, ring_index_, host_of_, host_start_, tree(rank),
                                       rail_tree(rank, 0).children, rail_tree(rank, 1).children}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

RankMap Placement::rank_map(int rank, const int* address) const {
  const std::size_t column = ring_.size();
  RankMap map{.ring = address,
              .ring_index = address + column,
              .host_of = address + 2 * column,
              .host_start = address + 3 * column,
              .tree = address + 3 * column + host_start_.size(),
              .degree = static_cast<int>(tree(rank).size()),
              .hosts = hosts(),
              .min_local_ranks = min_local_ranks_,
              .max_local_ranks = max_local_ranks_,
              .rail_tree_height = RankMap::rail_tree_height_of(hosts())};
  const int* next = map.tree + map.degree;
  for (const int which : {0, 1}) {
    const auto [children, parent, depth] = rail_tree(rank, which);
    map.rail_trees.at(which) = {next, static_cast<int>(children.size()), parent, depth};
    next += children.size();
  }
  return map;
}

}  // namespace tutti
