#include "overlap/autotune.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "backend/graph.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

/// Overlap must save this fraction of the time, because a trial slightly overstates the gain in a real model.
constexpr double kMinGain = 0.05;
/// The fraction of its time that a collective must save to justify using twice as many compute units.
constexpr double kDoublingPenalty = 0.005;

/// GEMMs work in tiles of up to 128 rows, so chunks are rounded to whole tiles where possible.
std::size_t rows_for_chunks(std::size_t rows, std::size_t chunks) {
  const std::size_t even = ceil_div(rows, chunks);
  return round_up(even, std::min<std::size_t>(std::bit_floor(ceil_div(even, 2)), 128));
}

std::vector<OverlapSchedule> serial_schedules(const OverlapOptions& options) {
  std::vector<OverlapSchedule> candidates{{options.shape.rows}};
  if (options.has_norm) candidates.push_back({.chunk_rows = options.shape.rows, .norm_in_kernel = true});
  return candidates;
}

/// Uses at most half of the channels, which leaves room even where ranks share a GPU. These few blocks only
/// move data: fusing a LayerNorm into them would leave the links idle.
std::vector<OverlapSchedule> concurrent_schedules(const OverlapOptions& options, std::uint32_t channels) {
  if (options.blocks != 0) return {{options.shape.rows, std::min(options.blocks, channels)}};
  std::vector<OverlapSchedule> candidates;
  for (const std::uint32_t divisor : {16, 8, 4, 2})
    candidates.push_back({options.shape.rows, std::max(channels / divisor, 1U)});
  candidates.erase(std::ranges::unique(candidates).begin(), candidates.end());
  return candidates;
}

OverlapSchedule cheapest_schedule(const std::vector<OverlapSchedule>& candidates, const TimeSchedules& time) {
  if (candidates.size() == 1) return candidates.front();
  std::vector<double> costs = time(candidates, false);
  for (std::size_t i = 0; i < candidates.size(); ++i)
    costs.at(i) *= 1 + kDoublingPenalty * static_cast<double>(std::bit_width(candidates[i].blocks));
  return candidates.at(std::ranges::min_element(costs) - costs.begin());
}

/// Times schedules on all ranks at once.
class ScheduleTimer {
 public:
  ScheduleTimer(Pipeline& pipeline, Communicator& communicator, bootstrap::Session& session, bool graphs)
      : pipeline_(pipeline), communicator_(communicator), session_(session), graphs_(graphs) {}

  /// Times the schedules round-robin, and returns the median of each.
  std::vector<double> time(std::span<const OverlapSchedule> schedules, const Operands& operands,
                           backend::Stream stream) {
    // Load the GEMM kernels first: a lazy load may wait for the device, where a peer's kernel waits for us.
    for (const OverlapSchedule& schedule : schedules)
      pipeline_.warm_up({communicator_, schedule, operands, stream});
    finish(stream);

    std::vector<Trial> trials;
    for (const OverlapSchedule& schedule : schedules) {
      const Pass pass{communicator_, schedule, operands, stream};
      const double once = time(repeated(pass, 1), stream);
      const auto repeats = static_cast<int>(std::clamp(kTrialMicroseconds / once, 1.0, 16.0));
      trials.push_back({repeated(pass, repeats), repeats});
    }
    for (std::size_t round = 0; round < kRounds; ++round) {
      for (Trial& trial : trials) trial.times.at(round) = time(trial.launches, stream) / trial.repeats;
    }
    std::vector<double> medians;
    for (Trial& trial : trials) {
      std::ranges::sort(trial.times);
      medians.push_back(trial.times[kRounds / 2]);
    }
    return medians;
  }

 private:
  using Launches = std::function<void()>;
  static constexpr std::size_t kRounds = 5;
  static constexpr double kTrialMicroseconds = 500;

  struct Trial {
    Launches launches;
    int repeats;
    std::array<double, kRounds> times{};
  };

  Launches repeated(const Pass& pass, int repeats) {
    Launches plain = [this, pass, repeats] {
      for (int i = 0; i < repeats; ++i) {
        pipeline_.begin(pass);
        pipeline_.end(pass);
      }
    };
    if (!graphs_) return plain;
    const auto graph = std::make_shared<backend::Graph>();
    graph->build(pass.stream, [&] { communicator_.launcher().capture_own_graph(plain); });
    return [this, graph, stream = pass.stream] { communicator_.launcher().launch(*graph, stream); };
  }

  /// In microseconds, on the slowest rank.
  double time(const Launches& launches, backend::Stream stream) {
    session_.barrier();  // no rank is still building a graph, which may wait for the device
    launches();          // untimed, to synchronize the ranks
    stopwatch_.start(stream);
    launches();
    stopwatch_.stop(stream);
    finish(stream);
    return std::ranges::max(session_.all_gather(stopwatch_.read().value_or(0)));
  }

  void finish(backend::Stream stream) {
    finished_.record(stream);
    finished_.synchronize();
    communicator_.throw_if_stopped();
  }

  Pipeline& pipeline_;
  Communicator& communicator_;
  bootstrap::Session& session_;
  bool graphs_;
  backend::Stopwatch stopwatch_;
  backend::Event finished_;
};

void check_same_options(const OverlapOptions& options, bootstrap::Session& session) {
  const MatrixShape& shape = options.shape;
  const auto flag = [](bool set) { return set ? std::uint64_t{1} : 0; };
  const std::array<std::pair<std::string_view, std::uint64_t>, 9> fields{
      {{"kind", static_cast<std::uint64_t>(shape.kind)},
       {"rows", shape.rows},
       {"columns", shape.columns},
       {"datatype", shape.type},
       {"chunks", options.chunks},
       {"blocks", options.blocks},
       {"flags", flag(shape.gemm_reports_tiles) + 2 * flag(options.graphs)},
       {"gemm", flag(options.has_gemm)},
       {"norm", flag(options.has_norm)}}};
  for (const auto& [name, own] : fields) {
    const std::vector<std::uint64_t> all = session.all_gather(own);
    const auto other = std::ranges::find_if(all, [&](std::uint64_t value) { return value != all[0]; });
    if (other == all.end()) continue;
    fail(ncclInvalidUsage, "ranks 0 and {} differ in {}; all must ask for the same", other - all.begin(),
         name);
  }
}

}  // namespace

TunedSchedules choose_schedules(const OverlapOptions& options, std::uint32_t channels,
                                const TimeSchedules& time) {
  TunedSchedules tuned{.for_launch = cheapest_schedule(serial_schedules(options), time),
                       .for_start = cheapest_schedule(concurrent_schedules(options, channels), time)};
  if (!options.has_gemm) return tuned;

  std::vector<OverlapSchedule> candidates{tuned.for_launch};
  for (const std::uint32_t chunks :
       options.chunks != 0 ? std::vector{options.chunks} : std::vector{2U, 4U, 8U}) {
    OverlapSchedule candidate = tuned.for_start;
    candidate.chunk_rows = rows_for_chunks(options.shape.rows, chunks);
    if (candidate.chunk_rows < options.shape.rows && candidate != candidates.back())
      candidates.push_back(candidate);
  }
  if (candidates.size() == 1) return tuned;

  const std::vector<double> times = time(candidates, true);
  const auto best = std::min_element(times.begin() + 1, times.end());
  tuned.serial = times.front();
  tuned.overlapped = *best;
  if (options.chunks != 0 || tuned.overlapped < tuned.serial * (1 - kMinGain)) {
    tuned.for_launch = tuned.for_start = candidates.at(best - times.begin());
  }
  return tuned;
}

TunedSchedules autotune(const OverlapOptions& options, Pipeline& pipeline, Communicator& communicator,
                        const Operands& operands, backend::Stream stream, bootstrap::Session& session) {
  check_same_options(options, session);
  pipeline.warm_up({communicator, {options.shape.rows}, operands, stream});
  session.barrier();

  const bool on_gpu = communicator.peer_table().info(0).device.processor == backend::Processor::kGpu;
  ScheduleTimer timer(pipeline, communicator, session, options.graphs && on_gpu);
  Operands without_gemm = operands;
  without_gemm.gemm = nullptr;
  return choose_schedules(options, communicator.machine().base_layout.channels(),
                          [&](std::span<const OverlapSchedule> schedules, bool with_gemm) {
                            return timer.time(schedules, with_gemm ? operands : without_gemm, stream);
                          });
}

}  // namespace tutti
