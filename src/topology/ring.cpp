// A branch-and-bound search. It starts from the PCIe tree order, which crosses no PCIe link twice in one
// direction, so the search only has to find improvements from xGMI and NVLink.

#include "topology/ring.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "topology/path.hpp"

namespace tutti::topology {
namespace {

/// The cost of one ring step or of several. Lower is better.
struct Cost {
  int worst_grade = 0;
  int grades = 0;
  int hops = 0;

  auto operator<=>(const Cost&) const = default;
  Cost operator+(const Cost& other) const {
    return {std::max(worst_grade, other.worst_grade), grades + other.grades, hops + other.hops};
  }
};

using CostTable = std::vector<std::vector<Cost>>;

/// A sort key that puts better paths first. The rate of a multi-hop xGMI route is divided by its hops.
std::tuple<bool, PathKind, double> path_key(const Path& path) {
  if (is_pcie(path.kind)) return {!path.peer_access, path.kind, 0};
  return {false, PathKind::kSelf, -path.rate / (path.kind == PathKind::kXgmi ? path.hops : 1)};
}

/// A step's grade is the number of distinct, better path_key() values among these GPUs.
CostTable step_costs(const Topology& topology, const std::vector<int>& gpus) {
  std::map<decltype(path_key({})), std::vector<Cost*>> steps_by_key;
  CostTable costs(gpus.size(), std::vector<Cost>(gpus.size()));
  for (std::size_t a = 0; a < gpus.size(); ++a) {
    for (std::size_t b = 0; b < gpus.size(); ++b) {
      if (a == b) continue;
      const Path path = find_path(topology, gpus[a], gpus[b]);
      costs[a][b].hops = path.hops;
      steps_by_key[path_key(path)].push_back(&costs[a][b]);
    }
  }
  int grade = 0;
  for (const auto& [type, steps] : steps_by_key) {
    for (Cost* step : steps) step->worst_grade = step->grades = grade;
    ++grade;
  }
  return costs;
}

/// Finds the cheapest ring over vertices 0 to n - 1, n >= 2. Keeps that order unless another is cheaper.
class RingSearch {
 public:
  explicit RingSearch(CostTable costs)
      : costs_(std::move(costs)), best_(costs_.size()), visited_(costs_.size()) {
    std::iota(best_.begin(), best_.end(), 0);
    for (const int vertex : best_) {
      best_cost_ = best_cost_ + costs_[vertex][(vertex + 1) % best_.size()];
      std::vector<int>& others = nearest_.emplace_back(best_);
      std::erase(others, vertex);
      std::ranges::sort(others, {}, [&](int other) { return std::pair{costs_[vertex][other], other}; });
    }
  }

  /// First allows only steps of the best grade, then one more grade at a time: a low ceiling
  /// prunes dead ends early.
  std::vector<int> run() {
    for (ceiling_ = 0; ceiling_ <= best_cost_.worst_grade; ++ceiling_) {
      work_ = 0;
      visit(0, {});
    }
    return best_;
  }

 private:
  /// A budget of work rather than time, so that all ranks find the same ring. It covers all rings of 9 GPUs.
  static constexpr std::int64_t kMaxWork = 2'000'000;

  /// `cost` is the cost of `path_` extended to `vertex`.
  void visit(int vertex, Cost cost) {  // NOLINT(misc-no-recursion): as deep as there are GPUs
    path_.push_back(vertex);
    visited_[vertex] = true;
    work_ += std::ssize(costs_);
    if (path_.size() == costs_.size()) {
      close(cost + costs_[vertex][0]);
    } else if (may_improve(cost)) {
      for (const int next : nearest_[vertex]) {
        if (!visited_[next] && work_ < kMaxWork) visit(next, cost + costs_[vertex][next]);
      }
    }
    visited_[vertex] = false;
    path_.pop_back();
  }

  void close(Cost cost) {
    if (cost >= best_cost_) return;
    best_cost_ = cost;
    best_ = path_;
  }

  /// Computes a lower bound. Each vertex outside `path_` still needs two steps, and each end of `path_` needs
  /// one. Summing the cheapest candidates counts every step twice, so doubled costs are compared.
  [[nodiscard]] bool may_improve(Cost cost) const {
    const auto is_end = [&](int vertex) { return vertex == path_.front() || vertex == path_.back(); };
    Cost twice = cost + cost;
    for (int vertex = 0; vertex < std::ssize(costs_); ++vertex) {
      if (visited_[vertex] && !is_end(vertex)) continue;
      int wanted = visited_[vertex] ? 1 : 2;
      for (const int other : nearest_[vertex]) {
        if (visited_[other] && (visited_[vertex] || !is_end(other))) continue;
        twice = twice + costs_[vertex][other];
        if (--wanted == 0) break;
      }
    }
    return twice.worst_grade <= ceiling_ && twice < best_cost_ + best_cost_;
  }

  CostTable costs_;
  std::vector<std::vector<int>> nearest_;  ///< for each vertex, the other vertices, cheapest first
  std::vector<int> best_;
  Cost best_cost_;
  std::vector<int> path_;
  std::vector<bool> visited_;
  int ceiling_ = 0;        ///< the worst grade allowed
  std::int64_t work_ = 0;  ///< work done under the current ceiling
};

/// Lists each whole GPU once, in PCIe tree order. Below a host bridge, address order is tree order.
std::vector<int> in_tree_order(const Topology& topology, std::span<const int> gpus) {
  std::set<int> distinct;
  for (const int gpu : gpus) distinct.insert(whole_gpu(topology, gpu));
  std::vector<int> order(distinct.begin(), distinct.end());
  std::ranges::sort(order, {}, [&](int gpu) {
    return std::tuple{topology.devices.at(gpu).package, topology.devices.at(gpu).node, gpu};
  });
  return order;
}

}  // namespace

std::vector<int> ring_order(const Topology& topology, std::span<const int> gpus) {
  const std::vector<int> vertices = in_tree_order(topology, gpus);
  const std::vector<int> order = vertices.size() > 1 ? RingSearch(step_costs(topology, vertices)).run()
                                                     : std::vector<int>(vertices.size());

  std::vector<int> by_gpu(gpus.size());
  std::iota(by_gpu.begin(), by_gpu.end(), 0);
  std::ranges::sort(by_gpu, {}, [&](int rank) { return std::pair{gpus[rank], rank}; });
  std::vector<int> ranks;
  for (const int vertex : order) {
    for (const int rank : by_gpu) {
      if (whole_gpu(topology, gpus[rank]) == vertices[vertex]) ranks.push_back(rank);
    }
  }
  std::ranges::rotate(ranks, std::ranges::find(ranks, 0));
  return ranks;
}

}  // namespace tutti::topology
