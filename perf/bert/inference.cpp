#include "bert/inference.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <map>

#include "bert/all_ranks.hpp"
#include "bert/overlap_modes.hpp"
#include "bert/report.hpp"
#include "support/math.hpp"

namespace tutti::bert {
namespace {

/// Ranks are assigned to devices round-robin, so several may share a device.
struct DeviceSharing {
  int index;             ///< among the ranks on this device
  int ranks_per_device;  ///< the maximum over all devices
};

DeviceSharing assign_device(perf::Worker& worker) {
  const int devices = run_on_all_ranks(worker, [&] {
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

/// The maximum over all tokens of norm(states - others) / norm(states). NaN counts as infinite.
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

/// The GEMM algorithms chosen for the whole batch and for each size of micro-batch.
struct Plans {
  std::unique_ptr<GemmCheck> check;
  Plan whole;
  std::map<std::size_t, Plan> parts;  ///< by their number of sequences
};

class Inference {
 public:
  /// Validates the user's files before any slow step.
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
    const DeviceSharing sharing = assign_device(worker_);
    worker_.print(format_heading(options_, config_, batch_, worker_.count()));
    const harness::Stream stream =
        harness::kOnGpu ? harness::create_stream() : harness::Stream{nullptr, nullptr};
    const Queue queue{options_.type, stream.get()};
    const std::unique_ptr<Blas> blas =
        run_on_all_ranks(worker_, [&] { return open_blas(queue, sharing.ranks_per_device); });
    const Plans plans = check_gemms(*blas, queue, sharing);
    const Encoder encoder =
        run_on_all_ranks(worker_, [&] { return Encoder(*checkpoint_, share_, batch_, plans.whole, queue); });
    const std::vector<MicroBatches> splits = run_on_all_ranks(worker_, [&] { return split(encoder, plans); });
    warm_up(encoder);
    for (const MicroBatches& batches : splits) std::ranges::for_each(batches.parts, warm_up);

    std::deque<Communicator> owned;
    std::vector<const Communicator*> communicators(count_communicators());
    for (const Communicator*& made : communicators) made = &owned.emplace_back(harness::Api{}, worker_);
    const Timer timer{queue.stream, worker_};
    const std::vector<OverlapMode> modes =
        make_modes(options_, {queue, *plans.check, encoder, splits}, communicators, timer);
    const OverlapMode& chosen = *std::ranges::find(modes, options_.overlap, &OverlapMode::name);
    write_states(chosen.pass.infer());
    if (!options_.timeline.empty()) write_timeline(modes, queue);

    std::optional<Communicator> peer;
    if (peer_api_) peer.emplace(*peer_api_, worker_);
    if (peer || modes.size() > 1) cross_check(encoder, owned.front(), peer, modes);
    if (options_.iterations == 0) return;
    worker_.print(format_timing(
        timer.time_passes(encoder, modes, chosen, peer ? &*peer : nullptr, options_.iterations), batch_));
  }

 private:
  /// Ranks that share a device time their GEMMs one at a time, so that they do not disturb each other.
  [[nodiscard]] Plans check_gemms(Blas& blas, const Queue& queue, const DeviceSharing& sharing) const {
    Plans plans;
    for (int index = 0; index < sharing.ranks_per_device; ++index) {
      run_on_all_ranks(worker_, [&] {
        if (index == sharing.index) plans = make_plans(blas, queue);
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
    return compares_modes(options_, worker_.count()) && !splits_.empty() ? splits_.back().parts : 1;
  }

  /// Loads the kernels before any collective runs. A kernel is loaded at its first launch, which may
  /// synchronize a GPU on which other ranks' kernels wait for this rank.
  static void warm_up(const Encoder& encoder) { static_cast<void>(Pass(encoder, {}).infer()); }

  void write_states(std::span<const float> states) const {
    run_on_all_ranks(worker_, [&] {
      if (worker_.index() == 0 && !options_.output.empty()) {
        write_hidden_states(options_.output, batch_, config_, states);
      }
    });
  }

  void write_timeline(std::span<const OverlapMode> modes, const Queue& queue) const {
    Timeline timeline(queue.stream);
    for (const OverlapMode& mode : modes) {
      timeline.begin_pass(mode.name);
      harness::synchronize(queue.stream);
      worker_.barrier();
      mode.pass.enqueue(&timeline);
    }
    run_on_all_ranks(worker_, [&] {
      if (worker_.index() == 0) timeline.write(options_.timeline);
    });
  }

  /// Checks every mode, and the peer library, against a pass with plain Tutti all-reduces.
  void cross_check(const Encoder& encoder, const Communicator& tutti, const std::optional<Communicator>& peer,
                   std::span<const OverlapMode> modes) const {
    const std::vector<float> expected = Pass(encoder, {.communicator = &tutti}).infer();
    const auto difference_of = [&](const Pass& pass, const std::string& message) {
      const double difference =
          std::ranges::max(worker_.all_gather(worst_difference(expected, pass.infer(), config_.hidden)));
      if (difference <= tolerance_of(options_.type)) return difference;
      throw SharedFailure(fmt::format("the hidden states {}: they are off by {:.1e}", message, difference));
    };
    const auto print = [&](std::string_view title, double difference) {
      worker_.print(fmt::format("{:<24}{:10.1e}\n", title, difference));
    };
    if (peer) {
      print("peer difference", difference_of({encoder, {.communicator = &*peer}},
                                             fmt::format("on {} are not those on Tutti", options_.versus)));
    }
    if (modes.size() == 1) return;
    double worst = 0;
    for (const OverlapMode& mode : modes)
      worst = std::max(worst, difference_of(mode.pass, fmt::format("change with --overlap {}", mode.name)));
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
  run_on_all_ranks(worker, [&] { return Inference(options, worker); }).run();
}

}  // namespace tutti::bert
