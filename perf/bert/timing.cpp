#include "bert/timing.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "bert/all_ranks.hpp"
#include "bert/device/timer.hpp"

namespace tutti::bert {
namespace {

/// One kind of pass, enqueued call by call or replayed as a graph, whichever is faster.
class Series {
 public:
  Series(const Pass& pass, const Timer& timer)
      : timer_(timer), pass_(pass), work_([pass] { pass.enqueue(); }) {
    if (harness::kOnGpu) try_graph();
  }

  void add_trial() { trials_.push_back(time(work_)); }

  [[nodiscard]] Latency latency() {
    std::ranges::sort(trials_);
    return {(trials_[(trials_.size() - 1) / 2] + trials_[trials_.size() / 2]) / 2, replayed_};
  }

 private:
  [[nodiscard]] double time(const Work& work) const {
    timer_.worker.barrier();
    const double own = seconds_of(work, timer_.stream);
    run_on_all_ranks(timer_.worker, [&] { pass_.check_health(); });
    return std::ranges::max(timer_.worker.all_gather(own));
  }

  [[nodiscard]] double best_of_three(const Work& work) const {
    return std::min({time(work), time(work), time(work)});
  }

  void try_graph() {
    const double eager = best_of_three(work_);
    const Work replay = as_graph(work_, timer_.stream);
    replayed_ = best_of_three(replay) < eager;
    if (replayed_) work_ = replay;
  }

  Timer timer_;
  Pass pass_;
  Work work_;
  bool replayed_ = false;
  std::vector<double> trials_;
};

/// A GPU's clock rate depends on what it has just run, so the order is shuffled, identically on all ranks.
void time_interleaved(std::span<Series> all, int iterations) {
  std::vector<std::size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(order.size());
  for (int iteration = 0; iteration < iterations; ++iteration) {
    std::ranges::shuffle(order, random);
    for (const std::size_t i : order) all[i].add_trial();
  }
}

}  // namespace

Pass Timer::fastest(std::span<const Pass> passes) const {
  std::vector<Series> all;
  for (const Pass& pass : passes) all.emplace_back(pass, *this);
  time_interleaved(all, harness::kOnGpu ? 9 : 3);
  std::vector<double> seconds;
  for (Series& series : all) seconds.push_back(series.latency().seconds);
  return passes[std::ranges::min_element(seconds) - seconds.begin()];
}

Timing Timer::time_passes(const Encoder& encoder, std::span<const OverlapMode> modes,
                          const OverlapMode& chosen, const Communicator* peer, int iterations) const {
  std::vector<Series> all;
  const auto add = [&](const Pass& pass) {
    all.emplace_back(pass, *this);
    return all.size() - 1;
  };
  for (const OverlapMode& mode : modes) add(mode.pass);
  const auto whole = static_cast<std::size_t>(&chosen - modes.data());
  const std::size_t versus = peer != nullptr ? add({encoder, {.communicator = peer}}) : 0;
  const std::size_t compute = worker.count() > 1 ? add({encoder, {}}) : whole;
  const std::size_t gemms = add({encoder, {.kernels = false}});
  time_interleaved(all, iterations);

  Timing timing{
      .whole = all[whole].latency(), .compute = all[compute].latency(), .gemms = all[gemms].latency()};
  if (peer != nullptr) timing.peer = all[versus].latency();
  for (std::size_t i = 0; i < modes.size(); ++i)
    timing.modes.push_back({modes[i].name, modes[i].pass.describe(), all[i].latency()});
  return timing;
}

}  // namespace tutti::bert
