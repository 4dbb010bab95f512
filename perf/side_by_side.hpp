// Times several ways of doing the same work, in interleaved trials on one stream.
#pragma once

#include <rccl/rccl.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <span>
#include <vector>

#include "job.hpp"

namespace tutti::perf {

struct TimingOptions {
  int iterations = 20;
  int trials = 5;
  bool eager = false;  ///< if not, a GPU replays each trial's calls as one graph
};

void add_timing_flags(CLI::App& app, TimingOptions& options);

/// Enqueues the work once, and throws if that fails.
using Way = std::function<void()>;

class SideBySide {
 public:
  SideBySide(Worker& worker, ncclComm_t comm, tuttiStream_t stream, TimingOptions options)
      : worker_(worker), comm_(comm), stream_(stream), options_(options) {}

  /// Collective. For each way, the median over the trials of the slowest rank's microseconds for one call.
  [[nodiscard]] std::vector<double> time(std::span<const Way> ways) const;

  /// Collective. Runs `way` and waits for it. Returns the slowest rank's microseconds, and throws if the
  /// communicator has failed.
  double run(const Way& way) const;  // NOLINT(modernize-use-nodiscard): a check needs no time

 private:
  [[nodiscard]] Way as_trial(const Way& way) const;

  Worker& worker_;
  ncclComm_t comm_;
  tuttiStream_t stream_;
  TimingOptions options_;
};

}  // namespace tutti::perf
