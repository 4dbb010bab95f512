#include "bert/inference.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "bert/report.hpp"
#include "bert/together.hpp"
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
                                     : read_batch(options.input, config_)) {
    if (!options.versus.empty()) peer_api_ = harness::Api::load(options.versus);
  }

  void run() const {
    const Seat seat = take_seat(worker_);
    worker_.print(format_heading(options_, config_, batch_, worker_.count()));
    const harness::Stream stream =
        harness::kOnGpu ? harness::create_stream() : harness::Stream{nullptr, nullptr};
    const Queue queue{options_.type, stream.get()};
    const std::unique_ptr<Blas> blas = together(worker_, [&] { return open_blas(queue, seat.sharers); });
    const Plan plan = check_gemms(*blas, queue, seat);
    const Encoder encoder =
        together(worker_, [&] { return Encoder(*checkpoint_, share_, batch_, plan, queue); });

    encoder.enqueue(
        {});  // a kernel is loaded at its first launch, which may wait for a GPU where peers wait for us
    static_cast<void>(encoder.hidden_states());
    const Communicator tutti({}, worker_);
    const std::vector<float> states = infer(encoder, tutti);
    together(worker_, [&] {
      if (worker_.index() == 0 && !options_.output.empty()) {
        write_hidden_states(options_.output, batch_, config_, states);
      }
    });
    std::optional<Communicator> peer;
    if (peer_api_) check_peer(states, infer(encoder, peer.emplace(*peer_api_, worker_)));
    if (options_.iterations == 0) return;
    worker_.print(format_timing(
        time_passes(encoder, tutti, peer ? &*peer : nullptr, options_.iterations, queue.stream, worker_),
        batch_));
  }

 private:
  /// Ranks that share a device take turns, or they would time each other.
  [[nodiscard]] Plan check_gemms(Blas& blas, const Queue& queue, const Seat& seat) const {
    Plan plan;
    for (int turn = 0; turn < seat.sharers; ++turn) {
      together(worker_, [&] {
        if (turn != seat.turn) return;
        plan = make_plan(GemmCheck(blas, queue, device_stopwatch(queue.stream)), queue.type, config_, share_,
                         batch_);
      });
    }
    worker_.print(format_gemms(plan, blas));
    fmt::print(stderr, "{}", format_warnings(plan, blas, worker_.index()));
    return plan;
  }

  static std::vector<float> infer(const Encoder& encoder, const Communicator& communicator) {
    encoder.enqueue({.communicator = &communicator});
    std::vector<float> states = encoder.hidden_states();
    communicator.check_health();
    return states;
  }

  void check_peer(std::span<const float> states, std::span<const float> peers) const {
    const double difference =
        std::ranges::max(worker_.all_gather(worst_difference(states, peers, config_.hidden)));
    worker_.print(fmt::format("{:<24}{:10.1e}\n", "peer difference", difference));
    if (difference > tolerance_of(options_.type)) {
      throw SharedFailure(fmt::format("the hidden states on {} are not those on Tutti", options_.versus));
    }
  }

  const Options& options_;
  perf::Worker& worker_;
  std::unique_ptr<Checkpoint> checkpoint_;
  Config config_;
  Share share_;
  Batch batch_;
  std::optional<harness::Api> peer_api_;
};

}  // namespace

void run_inference(const Options& options, perf::Worker& worker) {
  together(worker, [&] { return Inference(options, worker); }).run();
}

}  // namespace tutti::bert
