// A branch-and-bound search. It starts from the order of the PCIe tree, which crosses no PCIe link twice in
// one direction, so it only has to find what xGMI and NVLink add.

#include "topology/ring.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "topology/path.hpp"

namespace tutti::topology {
namespace {

/// Of one step or of several. Lower is better.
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

/// Orders paths from good to bad. An xGMI route of several hops takes its share of each.
std::tuple<bool, PathKind, double> badness(const Path& path) {
  if (is_pcie(path.kind)) return {!path.peer_access, path.kind, 0};
  return {false, PathKind::kSelf, -path.rate / (path.kind == PathKind::kXgmi ? path.hops : 1)};
}

/// A step's grade is the number of better sorts of step among these GPUs.
CostTable price_steps(const Topology& topology, const std::vector<int>& gpus) {
  std::map<decltype(badness({})), std::vector<Cost*>> sorts;
  CostTable costs(gpus.size(), std::vector<Cost>(gpus.size()));
  for (std::size_t a = 0; a < gpus.size(); ++a) {
    for (std::size_t b = 0; b < gpus.size(); ++b) {
      if (a == b) continue;
      const Path path = find_path(topology, gpus[a], gpus[b]);
      costs[a][b].hops = path.hops;
      sorts[badness(path)].push_back(&costs[a][b]);
    }
  }
  int grade = 0;
  for (const auto& [type, steps] : sorts) {
    for (Cost* step : steps) step->worst_grade = step->grades = grade;
    ++grade;
  }
  return costs;
}

/// Over the stops 0 to n - 1, of which there are at least two. It keeps that order unless another is cheaper.
class RingSearch {
 public:
  explicit RingSearch(CostTable costs)
      : costs_(std::move(costs)), best_(costs_.size()), taken_(costs_.size()) {
    std::iota(best_.begin(), best_.end(), 0);
    for (const int stop : best_) {
      best_cost_ = best_cost_ + costs_[stop][(stop + 1) % best_.size()];
      std::vector<int>& others = nearest_.emplace_back(best_);
      std::erase(others, stop);
      std::ranges::sort(others, {}, [&](int other) { return std::pair{costs_[stop][other], other}; });
    }
  }

  /// Tries the best sort of step alone, and then allows one more at a time: a low ceiling shows dead ends
  /// early.
  std::vector<int> run() {
    for (ceiling_ = 0; ceiling_ <= best_cost_.worst_grade; ++ceiling_) {
      effort_ = 0;
      visit(0, {});
    }
    return best_;
  }

 private:
  /// Counts work and not time, so that every rank stops at the same ring. It covers all rings of 9 stops.
  static constexpr std::int64_t kEffort = 2'000'000;

  /// `cost` is that of the trail up to `stop`.
  void visit(int stop, Cost cost) {  // NOLINT(misc-no-recursion): as deep as there are GPUs
    trail_.push_back(stop);
    taken_[stop] = true;
    effort_ += std::ssize(costs_);
    if (trail_.size() == costs_.size()) {
      close(cost + costs_[stop][0]);
    } else if (may_improve(cost)) {
      for (const int next : nearest_[stop]) {
        if (!taken_[next] && effort_ < kEffort) visit(next, cost + costs_[stop][next]);
      }
    }
    taken_[stop] = false;
    trail_.pop_back();
  }

  void close(Cost cost) {
    if (cost >= best_cost_) return;
    best_cost_ = cost;
    best_ = trail_;
  }

  /// Each stop off the trail has two steps to come, and each end of the trail one. If all take their
  /// cheapest, that counts every step twice.
  [[nodiscard]] bool may_improve(Cost cost) const {
    const auto is_end = [&](int stop) { return stop == trail_.front() || stop == trail_.back(); };
    Cost twice = cost + cost;
    for (int stop = 0; stop < std::ssize(costs_); ++stop) {
      if (taken_[stop] && !is_end(stop)) continue;
      int wanted = taken_[stop] ? 1 : 2;
      for (const int other : nearest_[stop]) {
        if (taken_[other] && (taken_[stop] || !is_end(other))) continue;
        twice = twice + costs_[stop][other];
        if (--wanted == 0) break;
      }
    }
    return twice.worst_grade <= ceiling_ && twice < best_cost_ + best_cost_;
  }

  CostTable costs_;
  std::vector<std::vector<int>> nearest_;  ///< for each stop the others, from the cheapest
  std::vector<int> best_;
  Cost best_cost_;
  std::vector<int> trail_;
  std::vector<bool> taken_;
  int ceiling_ = 0;          ///< the worst grade allowed
  std::int64_t effort_ = 0;  ///< spent under this ceiling
};

/// Each whole GPU once. Below a host bridge, addresses follow the tree.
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
  const std::vector<int> stops = in_tree_order(topology, gpus);
  const std::vector<int> order =
      stops.size() > 1 ? RingSearch(price_steps(topology, stops)).run() : std::vector<int>(stops.size());

  std::vector<int> by_gpu(gpus.size());
  std::iota(by_gpu.begin(), by_gpu.end(), 0);
  std::ranges::sort(by_gpu, {}, [&](int rank) { return std::pair{gpus[rank], rank}; });
  std::vector<int> ranks;
  for (const int stop : order) {
    for (const int rank : by_gpu) {
      if (whole_gpu(topology, gpus[rank]) == stops[stop]) ranks.push_back(rank);
    }
  }
  std::ranges::rotate(ranks, std::ranges::find(ranks, 0));
  return ranks;
}

}  // namespace tutti::topology
