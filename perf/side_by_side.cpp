#include "side_by_side.hpp"

#include <algorithm>
#include <chrono>

#include "harness/api.hpp"
#include "results.hpp"

namespace tutti::perf {

void add_timing_flags(CLI::App& app, TimingOptions& options) {
  app.add_option("-n,--iters", options.iterations, "Calls in a trial")->check(CLI::Range(1, 100'000));
  app.add_option("--trials", options.trials, "Trials of each way; times are their medians")
      ->check(CLI::Range(1, 1'000'000));
  app.add_flag("--eager", options.eager, "On a GPU, launch each call, where a trial would be one graph");
}

std::vector<double> SideBySide::time(std::span<const Way> ways) const {
  std::vector<Way> trials;
  for (const Way& way : ways) {
    run(way);  // loads its kernels before any capture
    run(trials.emplace_back(as_trial(way)));
  }
  std::vector<std::vector<double>> times(ways.size());
  for (int trial = 0; trial < options_.trials; ++trial) {
    for (std::size_t i = 0; i < ways.size(); ++i) times[i].push_back(run(trials[i]) / options_.iterations);
  }
  std::vector<double> medians(ways.size());
  std::ranges::transform(times, medians.begin(), median);
  return medians;
}

double SideBySide::run(const Way& way) const {
  worker_.barrier();
  const auto start = std::chrono::steady_clock::now();
  way();
  harness::synchronize(stream_);
  const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
  const harness::Api api;
  ncclResult_t state = ncclSuccess;
  api.check(ncclCommGetAsyncError(comm_, &state));
  api.check(state);
  return std::ranges::max(worker_.all_gather(elapsed.count()));
}

Way SideBySide::as_trial(const Way& way) const {
  Way calls = [&way, this] {
    for (int i = 0; i < options_.iterations; ++i) way();
  };
  if (!harness::kOnGpu || options_.eager) return calls;
  harness::begin_capture(stream_);
  calls();
  return [graph = harness::end_capture(stream_)(), this] { graph(stream_); };
}

}  // namespace tutti::perf
