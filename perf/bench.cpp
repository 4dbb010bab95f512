#include "bench.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "harness/guard.hpp"
#include "support/math.hpp"

namespace tutti::perf {
namespace {

double aggregate_times(Average average, const std::vector<double>& times) {
  switch (average) {
    case Average::kFirst:
      return times[0];
    case Average::kMin:
      return std::ranges::min(times);
    case Average::kMax:
      return std::ranges::max(times);
    case Average::kMean:
      break;
  }
  return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
}

}  // namespace

Bench::Bench(const SweepContext& context, const Workload& workload, const harness::Case& call, bool in_place)
    : context_(context), options_(context.options), workload_(workload), call_(call), in_place_(in_place) {
  for (const Rank& rank : context.ranks) layouts_.push_back(harness::layout_of(call, rank.number));
  bytes_ = std::max(layouts_[0].in_count, layouts_[0].out_count) * workload.numbers().size();
}

std::byte* Bench::input(const Library& library, std::size_t local) const {
  const Rank& rank = library.ranks()[local];
  return in_place_ ? rank.out + layouts_[local].in_place_in * workload_.numbers().size() : rank.in;
}

std::byte* Bench::output(const Library& library, std::size_t local) const {
  return library.ranks()[local].out +
         (in_place_ ? layouts_[local].in_place_out * workload_.numbers().size() : 0);
}

void Bench::issue(Library& library, int iterations, int grouped) {
  const bool group = grouped > 1 || context_.ranks.size() > 1;
  std::size_t shift = 0;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    if (group) library.begin_group();
    for (int i = 0; i < grouped; ++i) {
      for (std::size_t local = 0; local < context_.ranks.size(); ++local) {
        library.issue(call_, local, input(library, local) + shift, output(library, local) + shift);
      }
      shift = shift + 2 * bytes_ <= context_.capacity ? shift + bytes_ : 0;
    }
    if (group) library.end_group();
    if (options_.blocking) {
      wait(library);
      if (options_.blocking_barrier) context_.worker.barrier();
    }
  }
}

Bench::Graphs Bench::capture(Library& library, int iterations, int grouped) {
  Graphs graphs;
  for (const Rank& rank : context_.ranks) harness::begin_capture(rank.stream);
  issue(library, iterations, grouped);
  std::vector<std::function<harness::Graph()>> recorded;
  for (const Rank& rank : context_.ranks) recorded.push_back(harness::end_capture(rank.stream));
  for (const Rank& rank : context_.ranks) {
    harness::use_device(rank.device);
    graphs.push_back(recorded[graphs.size()]());
  }
  // Instantiation may synchronize the device, so launch only after all ranks are done.
  context_.worker.barrier();
  return graphs;
}

void Bench::replay(const Graphs& graphs) {
  for (std::size_t local = 0; local < graphs.size(); ++local) graphs[local](context_.ranks[local].stream);
}

void Bench::wait(Library& library) {
  for (const Rank& rank : context_.ranks) {
    if (context_.ranks.size() > 1) harness::use_device(rank.device);
    harness::synchronize(rank.stream);
  }
  library.finish();
}

void Bench::run_once(Library& library) {
  const Watchdog::Step step(context_.watchdog, library, bytes_);
  issue(library, 1, 1);
  wait(library);
}

double Bench::time(Library& library, const Graphs& graphs) {
  using Clock = std::chrono::steady_clock;
  context_.worker.barrier();
  const Clock::time_point start = Clock::now();
  if (graphs.empty()) issue(library, options_.iterations, options_.grouped);
  for (int launch = 0; launch < options_.graph_launches; ++launch) replay(graphs);
  const Clock::time_point issued = Clock::now();
  wait(library);
  const std::chrono::duration<double, std::micro> elapsed =
      (options_.cpu_time ? issued : Clock::now()) - start;
  const double calls =
      static_cast<double>(options_.iterations) * options_.grouped * std::max(options_.graph_launches, 1);
  return aggregate_times(options_.average, context_.worker.all_gather(elapsed.count() / calls));
}

std::uint64_t Bench::count_wrong(Library& library) {
  constexpr std::byte kPoison{0xfb};
  thread_local std::size_t salt = 0;  // new data for each check, so that stale results cannot pass
  salt += 7919;
  const std::size_t calls =
      std::clamp<std::size_t>(context_.capacity / std::max<std::size_t>(bytes_, 1), 1, options_.grouped);

  std::vector<harness::Guard> guards;
  for (std::size_t local = 0; local < context_.ranks.size(); ++local) {
    const Rank& rank = library.ranks()[local];
    harness::use_device(rank.device);
    harness::fill(rank.out, kPoison, calls * bytes_, rank.stream);
    const std::size_t last = in_place_ ? bytes_ : layouts_[local].out_count * workload_.numbers().size();
    guards.emplace_back(rank.out + (calls - 1) * bytes_ + last, harness::guard_bytes(bytes_, call_.ranks),
                        harness::guard_value(rank.number), rank.stream);
    for (std::size_t i = 0; i < calls; ++i) {
      workload_.write_input(input(library, local) + i * bytes_, layouts_[local].in_count, rank.number,
                            salt + i, rank.stream);
    }
  }
  context_.worker.barrier();
  if (options_.graph_launches > 0) {
    const Graphs graphs = capture(library, 1, static_cast<int>(calls));
    replay(graphs);
    wait(library);
  } else {
    issue(library, 1, static_cast<int>(calls));
    wait(library);
  }
  context_.worker.barrier();

  std::uint64_t wrong = 0;
  for (std::size_t local = 0; local < context_.ranks.size(); ++local) {
    const Rank& rank = library.ranks()[local];
    harness::use_device(rank.device);
    for (std::size_t i = 0; i < calls; ++i) {
      wrong += workload_.count_wrong(output(library, local) + i * bytes_, layouts_[local].segments, salt + i,
                                     rank.stream);
    }
    wrong += ceil_div(guards[local].changed_bytes(), workload_.numbers().size());
  }
  const std::vector<std::uint64_t> all = context_.worker.all_gather(wrong);
  return std::reduce(all.begin(), all.end());
}

std::vector<Measurement> Bench::measure(std::span<Library* const> libraries) {
  std::vector<Graphs> graphs(libraries.size());
  for (std::size_t i = 0; i < libraries.size(); ++i) {
    const Watchdog::Step step(context_.watchdog, *libraries[i], bytes_);
    issue(*libraries[i], options_.warmups, 1);
    wait(*libraries[i]);
    context_.worker.barrier();
    if (options_.graph_launches == 0) continue;
    graphs[i] = capture(*libraries[i], options_.iterations, options_.grouped);
    replay(graphs[i]);  // the first launch uploads the graph
    wait(*libraries[i]);
    context_.worker.barrier();
  }

  std::vector<std::vector<double>> times(libraries.size());
  for (int trial = 0; trial < options_.trials; ++trial) {
    for (std::size_t i = 0; i < libraries.size(); ++i) {
      const Watchdog::Step step(context_.watchdog, *libraries[i], bytes_);
      // A library that reads other ranks' buffers leaves copies in its CPU caches, and the next writer of
      // those buffers pays to invalidate them. The untimed run keeps one library from paying for the other.
      if (!harness::kOnGpu && libraries.size() > 1) time(*libraries[i], graphs[i]);
      times[i].push_back(time(*libraries[i], graphs[i]));
    }
  }

  // A send and a receive that share a buffer have no defined result. An in-place all-to-all is defined in
  // Tutti (library 0), but not in the libraries that it is compared with.
  using enum harness::Pattern;
  const bool exchanges = call_.pattern == kAllToAll || call_.pattern == kAllToAllv;
  std::vector<Measurement> measurements;
  for (std::size_t i = 0; i < libraries.size(); ++i) {
    Measurement& measurement =
        measurements.emplace_back(Measurement{.microseconds = median(times[i]), .trials = times[i]});
    const bool defined =
        libraries[i]->computes() && (!in_place_ || (call_.pattern != kSendRecv && (i == 0 || !exchanges)));
    for (int check = 0; defined && check < options_.checks; ++check) {
      const Watchdog::Step step(context_.watchdog, *libraries[i], bytes_);
      measurement.wrong = measurement.wrong.value_or(0) + count_wrong(*libraries[i]);
    }
  }
  return measurements;
}

}  // namespace tutti::perf
