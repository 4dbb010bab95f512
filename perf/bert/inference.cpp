#include "bert/inference.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <map>

#include "bert/report.hpp"
#include "bert/together.hpp"
#include "bert/ways.hpp"
#include "support/math.hpp"

namespace tutti::bert {
namespace {

/// Ranks go round the devices, and share them if there are too few.
struct Seat {
  int turn;     ///< among the ranks on this device
  int sharers;  ///< the most ranks on any device
};

Seat take_seat(perf::Worker& worker) {
  const int devices = together(worker, [&] {
    const int count = harness::device_count();
    if (count == 0) fail("there is no GPU, and this is the {} back end", TUTTI_BACKEND);
    harness::use_device(worker.index() % count);
    return count;
  });
  return {worker.index() / devices, std::ranges::max(worker.all_gather(ceil_div(worker.count(), devices)))};
}

/// How far two libraries' results may be apart, since they may round and add in different orders.
double tolerance_of(Type type) {
  if (type == Type::kFloat) return 1e-4;
  return type == Type::kHalf ? 2e-2 : 2e-1;
}

/// The greatest, over all tokens, of the length of the difference over that of `states`. NaN counts as
/// infinite.
double worst_difference(std::span<const float> states, std::span<const float> others, std::size_t width) {
  double worst = 0;
  for (std::size_t first = 0; first < states.size(); first += width) {
    double difference = 0;
    double size = 0;
    for (std::size_t i = first; i < first + width; ++i) {
      difference += std::pow(double{states[i]} - others[i], 2);
      size += std::pow(double{states[i]}, 2);
    }
    if (std::isnan(difference)) return HUGE_VAL;
    if (difference > 0) worst = std::max(worst, std::sqrt(difference / size));
  }
  return worst;
}

/// What the GEMM check has found.
struct Plans {
  std::unique_ptr<GemmCheck> check;
  Plan whole;
  std::map<std::size_t, Plan> parts;  ///< by their number of sequences
};

class Inference {
 public:
  /// Finds what is wrong with the user's files before anything slow begins.
  Inference(const Options& options, perf::Worker& worker)
      : options_(options),
        worker_(worker),
        checkpoint_(options.model.empty() ? seeded_checkpoint({}) : open_folder(options.model)),
        config_(checkpoint_->config()),
        share_(share_of(config_, worker.index(), worker.count())),
        batch_(options.input.empty() ? seeded_batch(options.sequences, options.length, config_)
                                     : read_batch(options.input, config_)),
        splits_(wanted_splits(options, batch_.sequences, worker.count())) {
    if (!options.versus.empty()) peer_api_ = harness::Api::load(options.versus);
  }

  void run() const {
    const Seat seat = take_seat(worker_);
    worker_.print(format_heading(options_, config_, batch_, worker_.count()));
    const harness::Stream stream =
        harness::kOnGpu ? harness::create_stream() : harness::Stream{nullptr, nullptr};
    const Queue queue{options_.type, stream.get()};
    const std::unique_ptr<Blas> blas = together(worker_, [&] { return open_blas(queue, seat.sharers); });
    const Plans plans = check_gemms(*blas, queue, seat);
    const Encoder encoder =
        together(worker_, [&] { return Encoder(*checkpoint_, share_, batch_, plans.whole, queue); });
    const std::vector<MicroBatches> splits = together(worker_, [&] { return split(encoder, plans); });
    warm_up(encoder);
    for (const MicroBatches& batches : splits) std::ranges::for_each(batches.parts, warm_up);

    std::deque<Communicator> owned;
    std::vector<const Communicator*> communicators(count_communicators());
    for (const Communicator*& made : communicators) made = &owned.emplace_back(harness::Api{}, worker_);
    const Timer timer{queue.stream, worker_};
    const std::vector<Way> ways =
        make_ways(options_, {queue, *plans.check, encoder, splits}, communicators, timer);
    const Way& chosen = *std::ranges::find(ways, options_.overlap, &Way::name);
    write_states(chosen.pass.infer());
    if (!options_.timeline.empty()) write_timeline(ways, queue);

    std::optional<Communicator> peer;
    if (peer_api_) peer.emplace(*peer_api_, worker_);
    if (peer || ways.size() > 1) cross_check(encoder, owned.front(), peer, ways);
    if (options_.iterations == 0) return;
    worker_.print(format_timing(
        timer.time_passes(encoder, ways, chosen, peer ? &*peer : nullptr, options_.iterations), batch_));
  }

 private:
  /// Ranks that share a device take turns, or they would time each other.
  [[nodiscard]] Plans check_gemms(Blas& blas, const Queue& queue, const Seat& seat) const {
    Plans plans;
    for (int turn = 0; turn < seat.sharers; ++turn) {
      together(worker_, [&] {
        if (turn == seat.turn) plans = make_plans(blas, queue);
      });
    }
    worker_.print(format_gemms(plans.whole, blas));
    fmt::print(stderr, "{}", format_warnings(plans.whole, blas, worker_.index()));
    return plans;
  }

  [[nodiscard]] Plans make_plans(Blas& blas, const Queue& queue) const {
    Plans plans{std::make_unique<GemmCheck>(blas, queue, device_stopwatch(queue.stream))};
    plans.whole = make_plan(*plans.check, queue.type, config_, share_, batch_);
    for (const Split& split : splits_) {
      for (std::size_t part = 0; part < split.parts; ++part) {
        const std::size_t sequences = start_of(split, part + 1) - start_of(split, part);
        if (!plans.parts.contains(sequences))
          plans.parts.emplace(sequences, plan_part(*plans.check, plans.whole, sequences));
      }
    }
    return plans;
  }

  /// The first sequence of a micro-batch.
  [[nodiscard]] std::size_t start_of(const Split& split, std::size_t part) const {
    return batch_.sequences * part / split.parts;
  }

  [[nodiscard]] std::vector<MicroBatches> split(const Encoder& whole, const Plans& plans) const {
    std::vector<MicroBatches> all;
    for (const Split& split : splits_) {
      std::vector<Encoder>& parts = all.emplace_back(MicroBatches{split.name}).parts;
      for (std::size_t part = 0; part < split.parts; ++part) {
        const std::size_t first = start_of(split, part);
        const std::size_t sequences = start_of(split, part + 1) - first;
        parts.emplace_back(whole, batch_.part(first, sequences), plans.parts.at(sequences));
      }
    }
    return all;
  }

  [[nodiscard]] std::size_t count_communicators() const {
    return compares_ways(options_, worker_.count()) && !splits_.empty() ? splits_.back().parts : 1;
  }

  /// A kernel is loaded at its first launch, which may wait for a GPU where peers wait for us.
  static void warm_up(const Encoder& encoder) { static_cast<void>(Pass(encoder, {}).infer()); }

  void write_states(std::span<const float> states) const {
    together(worker_, [&] {
      if (worker_.index() == 0 && !options_.output.empty()) {
        write_hidden_states(options_.output, batch_, config_, states);
      }
    });
  }

  void write_timeline(std::span<const Way> ways, const Queue& queue) const {
    Timeline timeline(queue.stream);
    for (const Way& way : ways) {
      timeline.begin_pass(way.name);
      harness::synchronize(queue.stream);
      worker_.barrier();
      way.pass.enqueue(&timeline);
    }
    together(worker_, [&] {
      if (worker_.index() == 0) timeline.write(options_.timeline);
    });
  }

  /// Whatever is timed must give what plain all-reduces on Tutti give.
  void cross_check(const Encoder& encoder, const Communicator& tutti, const std::optional<Communicator>& peer,
                   std::span<const Way> ways) const {
    const std::vector<float> expected = Pass(encoder, {.communicator = &tutti}).infer();
    const auto difference_of = [&](const Pass& pass, const std::string& complaint) {
      const double difference =
          std::ranges::max(worker_.all_gather(worst_difference(expected, pass.infer(), config_.hidden)));
      if (difference <= tolerance_of(options_.type)) return difference;
      throw SharedFailure(fmt::format("the hidden states {}: they are off by {:.1e}", complaint, difference));
    };
    const auto print = [&](std::string_view title, double difference) {
      worker_.print(fmt::format("{:<24}{:10.1e}\n", title, difference));
    };
    if (peer) {
      print("peer difference", difference_of({encoder, {.communicator = &*peer}},
                                             fmt::format("on {} are not those on Tutti", options_.versus)));
    }
    if (ways.size() == 1) return;
    double worst = 0;
    for (const Way& way : ways)
      worst = std::max(worst, difference_of(way.pass, fmt::format("change with --overlap {}", way.name)));
    print("overlap difference", worst);
  }

  const Options& options_;
  perf::Worker& worker_;
  std::unique_ptr<Checkpoint> checkpoint_;
  Config config_;
  Share share_;
  Batch batch_;
  std::vector<Split> splits_;
  std::optional<harness::Api> peer_api_;
};

}  // namespace

void run_inference(const Options& options, perf::Worker& worker) {
  together(worker, [&] { return Inference(options, worker); }).run();
}

}  // namespace tutti::bert
