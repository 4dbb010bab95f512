#include "doctor/speed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "support/math.hpp"

namespace tutti::doctor {
namespace {

using Stopwatch = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::size_t kLargeBytes = std::size_t{16} * kMiB;

double microseconds_since(Stopwatch::time_point start) {
  return Microseconds(Stopwatch::now() - start).count();
}

/// Times all-reduces. Results are microseconds per call, measured on rank 0.
class Timer {
 public:
  explicit Timer(RankGroup& group) : group_(&group) {
    for (const Rank& rank : group.ranks()) {
      harness::use_device(rank.device());
      buffers_.push_back(harness::allocate(2 * kLargeBytes));
    }
  }

  double best_of(int trials, int calls, std::size_t bytes) {
    double best = std::numeric_limits<double>::infinity();
    group_->each([&](const Rank& rank) {
      std::byte* in = buffers_.at(rank.number()).get();
      for (int trial = 0; trial < trials; ++trial) {
        const Stopwatch::time_point start = Stopwatch::now();
        for (int call = 0; call < calls; ++call)
          check(ncclAllReduce(in, in + kLargeBytes, bytes / 4, ncclUint32, ncclSum, rank.comm(),
                              rank.stream()));
        rank.synchronize();
        if (rank.number() == 0) best = std::min(best, microseconds_since(start) / calls);
      }
    });
    return best;
  }

  /// The best of four trials of `max_calls`, or of fewer calls to fit `budget`. `once` is the
  /// time of one call.
  double best_within(double budget, double once, int max_calls, std::size_t bytes) {
    constexpr int kTrials = 4;
    const auto calls = static_cast<int>(std::min<double>(budget / once, kTrials * max_calls));
    const int trials = std::min(calls, kTrials);
    return calls == 0 ? once : best_of(trials, calls / trials, bytes);
  }

 private:
  RankGroup* group_;
  std::vector<harness::Buffer> buffers_;
};

std::string size_text(std::size_t bytes) {
  return bytes < kMiB ? fmt::format("{} KiB", bytes / kKiB) : fmt::format("{} MiB", bytes / kMiB);
}

}  // namespace

Finding check_speed(RankGroup& group, const std::string& subject, Seconds budget) {
  constexpr std::size_t kGrowth = 4;
  // A third of the budget each for timing the small size, choosing the large size, and timing the large size.
  const double share = Microseconds(budget).count() / 3;
  Timer timer(group);
  const Stopwatch::time_point start = Stopwatch::now();
  group.join();
  const double init_ms = microseconds_since(start) / 1000;

  std::size_t bytes = kKiB;
  double once = timer.best_of(2, 1, bytes);  // the first call may load the kernel
  const double small = timer.best_within(share, once, 200, bytes);
  double spent = 0;
  while (bytes < kLargeBytes && spent + kGrowth * once <= share) {
    bytes *= kGrowth;
    once = timer.best_of(1, 1, bytes);
    spent += once;
  }
  const double large = timer.best_within(share, once, 4, bytes);
  const auto ranks = static_cast<double>(group.ranks().size());
  const double bandwidth = 2 * (ranks - 1) / ranks * static_cast<double>(bytes) / large / 1000;
  return {"speed",
          subject,
          Verdict::kOk,
          fmt::format("all-reduce takes {:.1f} us at 1 KiB, and has {:.{}f} GB/s of bus bandwidth at {}; "
                      "init takes {:.0f} ms",
                      small, bandwidth, bandwidth < 0.1 ? 6 : 1, size_text(bytes), init_ms),
          bytes < kLargeBytes ? "A larger call would have taken too long. More --seconds allow one." : "",
          {{"latency_us", small}, {"bus_gb_per_s", bandwidth}, {"large_bytes", bytes}, {"init_ms", init_ms}}};
}

}  // namespace tutti::doctor
