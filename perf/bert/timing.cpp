#include "bert/timing.hpp"

#include <algorithm>
#include <vector>

#include "bert/device/timer.hpp"

namespace tutti::bert {
namespace {

/// One kind of pass, enqueued call by call or replayed as a graph, whichever is faster.
class Series {
 public:
  Series(const Encoder& encoder, const Steps& steps, tuttiStream_t stream, perf::Worker& worker)
      : worker_(worker),
        stream_(stream),
        communicator_(steps.communicator),
        pass_([&encoder, steps] { encoder.enqueue(steps); }) {
    if (harness::kOnGpu) try_graph();
  }

  void add_trial() { trials_.push_back(time(pass_)); }

  [[nodiscard]] Latency latency() {
    std::ranges::sort(trials_);
    return {(trials_[(trials_.size() - 1) / 2] + trials_[trials_.size() / 2]) / 2, replayed_};
  }

 private:
  [[nodiscard]] double time(const Work& work) const {
    worker_.barrier();
    const double own = seconds_of(work, stream_);
    if (communicator_ != nullptr) communicator_->check_health();
    return std::ranges::max(worker_.all_gather(own));
  }

  [[nodiscard]] double best_of_three(const Work& work) const {
    return std::min({time(work), time(work), time(work)});
  }

  void try_graph() {
    const double eager = best_of_three(pass_);
    const Work replay = as_graph(pass_, stream_);
    replayed_ = best_of_three(replay) < eager;
    if (replayed_) pass_ = replay;
  }

  perf::Worker& worker_;
  tuttiStream_t stream_;
  const Communicator* communicator_;
  Work pass_;
  bool replayed_ = false;
  std::vector<double> trials_;
};

}  // namespace

Timing time_passes(const Encoder& encoder, const Communicator& tutti, const Communicator* peer,
                   int iterations, tuttiStream_t stream, perf::Worker& worker) {
  const auto series_of = [&](const Steps& steps) { return Series(encoder, steps, stream, worker); };
  Series whole = series_of({.communicator = &tutti});
  Series gemms = series_of({.kernels = false});
  std::optional<Series> compute;
  std::optional<Series> versus;
  if (worker.count() > 1) compute.emplace(series_of({}));
  if (peer != nullptr) versus.emplace(series_of({.communicator = peer}));

  for (int iteration = 0; iteration < iterations; ++iteration) {
    whole.add_trial();
    if (versus) versus->add_trial();
    if (compute) compute->add_trial();
    gemms.add_trial();
  }
  return {.whole = whole.latency(),
          .compute = compute ? compute->latency() : whole.latency(),
          .gemms = gemms.latency(),
          .peer = versus ? std::optional(versus->latency()) : std::nullopt};
}

}  // namespace tutti::bert
