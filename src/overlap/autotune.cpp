#include "overlap/autotune.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "backend/graph.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

/// Overlap must save this share of the time: a trial is a little kinder than a model.
constexpr double kMinGain = 0.05;
/// What a collective must gain by taking twice the compute units from others.
constexpr double kPriceOfDoubling = 0.005;

/// GEMMs work in tiles of up to 128 rows, so chunks are whole ones where they can be.
std::size_t rows_for_chunks(std::size_t rows, std::size_t chunks) {
  const std::size_t even = ceil_div(rows, chunks);
  return round_up(even, std::min<std::size_t>(std::bit_floor(ceil_div(even, 2)), 128));
}

std::vector<OverlapSchedule> ways_in_series(const OverlapOptions& options) {
  std::vector<OverlapSchedule> ways{{options.shape.rows}};
  if (options.has_norm) ways.push_back({.chunk_rows = options.shape.rows, .fuses = true});
  return ways;
}

/// Half of the channels at most, which leaves room even where ranks share a GPU. So few blocks only move
/// data: a LayerNorm among them would keep the links waiting.
std::vector<OverlapSchedule> ways_beside(const OverlapOptions& options, std::uint32_t channels) {
  if (options.blocks != 0) return {{options.shape.rows, std::min(options.blocks, channels)}};
  std::vector<OverlapSchedule> ways;
  for (const std::uint32_t share : {16, 8, 4, 2})
    ways.push_back({options.shape.rows, std::max(channels / share, 1U)});
  ways.erase(std::ranges::unique(ways).begin(), ways.end());
  return ways;
}

OverlapSchedule thriftiest(const std::vector<OverlapSchedule>& ways, const TimeSchedules& time) {
  if (ways.size() == 1) return ways.front();
  std::vector<double> costs = time(ways, false);
  for (std::size_t i = 0; i < ways.size(); ++i)
    costs.at(i) *= 1 + kPriceOfDoubling * static_cast<double>(std::bit_width(ways[i].blocks));
  return ways.at(std::ranges::min_element(costs) - costs.begin());
}

/// Times schedules on all ranks at once.
class Timekeeper {
 public:
  Timekeeper(Pipeline& pipeline, Communicator& communicator, bootstrap::Session& session, bool graphs)
      : pipeline_(pipeline), communicator_(communicator), session_(session), graphs_(graphs) {}

  /// The schedules take turns, and each gets its median.
  std::vector<double> time(std::span<const OverlapSchedule> schedules, const Operands& operands,
                           backend::Stream stream) {
    // A kernel that is loaded at its first launch may wait for a device where another waits for us.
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
    graph->build(pass.stream, [&] { communicator_.launcher().record(plain); });
    return [this, graph, stream = pass.stream] { communicator_.launcher().launch(*graph, stream); };
  }

  /// In microseconds, on the slowest rank.
  double time(const Launches& launches, backend::Stream stream) {
    session_.barrier();  // nobody is still building a graph, which may wait for the device
    launches();          // brings the ranks abreast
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

void compare_terms(const OverlapOptions& options, bootstrap::Session& session) {
  const MatrixShape& shape = options.shape;
  const auto flag = [](bool set) { return set ? std::uint64_t{1} : 0; };
  const std::array<std::pair<std::string_view, std::uint64_t>, 9> fields{
      {{"kind", static_cast<std::uint64_t>(shape.kind)},
       {"rows", shape.rows},
       {"columns", shape.columns},
       {"datatype", shape.type},
       {"chunks", options.chunks},
       {"blocks", options.blocks},
       {"flags", flag(shape.tiles) + 2 * flag(options.graphs)},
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
  TunedSchedules tuned{.alone = thriftiest(ways_in_series(options), time),
                       .beside = thriftiest(ways_beside(options, channels), time)};
  if (!options.has_gemm) return tuned;

  std::vector<OverlapSchedule> ways{tuned.alone};
  for (const std::uint32_t chunks :
       options.chunks != 0 ? std::vector{options.chunks} : std::vector{2U, 4U, 8U}) {
    OverlapSchedule way = tuned.beside;
    way.chunk_rows = rows_for_chunks(options.shape.rows, chunks);
    if (way.chunk_rows < options.shape.rows && way != ways.back()) ways.push_back(way);
  }
  if (ways.size() == 1) return tuned;

  const std::vector<double> times = time(ways, true);
  const auto best = std::min_element(times.begin() + 1, times.end());
  tuned.serial = times.front();
  tuned.overlapped = *best;
  if (options.chunks != 0 || tuned.overlapped < tuned.serial * (1 - kMinGain)) {
    tuned.alone = tuned.beside = ways.at(best - times.begin());
  }
  return tuned;
}

TunedSchedules autotune(const OverlapOptions& options, Pipeline& pipeline, Communicator& communicator,
                        const Operands& operands, backend::Stream stream, bootstrap::Session& session) {
  compare_terms(options, session);
  pipeline.warm_up({communicator, {options.shape.rows}, operands, stream});
  session.barrier();

  const bool on_gpu = communicator.peer_table().info(0).device.processor == backend::Processor::kGpu;
  Timekeeper timekeeper(pipeline, communicator, session, options.graphs && on_gpu);
  Operands bare = operands;
  bare.gemm = nullptr;
  return choose_schedules(options, communicator.machine().layout.channels(),
                          [&](std::span<const OverlapSchedule> schedules, bool with_gemm) {
                            return timekeeper.time(schedules, with_gemm ? operands : bare, stream);
                          });
}

}  // namespace tutti
