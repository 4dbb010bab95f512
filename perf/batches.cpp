#include "batches.hpp"

#include <tutti/batch.h>

#include <chrono>
#include <functional>
#include <numeric>

#include "flags.hpp"
#include "library.hpp"
#include "results.hpp"

namespace tutti::perf {
namespace {

constexpr std::size_t kWords = harness::kIncremented;

struct BatchOptions {
  int calls = 64;
  int launches = 20;
  int trials = 9;
};

class BatchBench {
 public:
  BatchBench(const BatchOptions& options, Worker& worker)
      : options_(options), worker_(worker), words_(static_cast<std::size_t>(options.calls) * kWords) {
    tuttiBatch_t batch = nullptr;
    harness::Api{}.check(tuttiBatchCreate(&batch, comm_.get(), enqueue, this, &buffer_, 1));
    batch_.reset(batch);
  }

  /// False if a result is wrong.
  bool run() {
    const std::array<std::function<ncclResult_t()>, 2> modes{
        [&] { return enqueue(&buffer_, this, stream_.get()); },
        [&] { return tuttiBatchLaunch(batch_.get(), stream_.get()); }};
    std::array<std::vector<double>, 2> times;
    for (const auto& mode : modes) time(mode, 20);  // warm-up: the batch chooses graph or plain launches
    for (int trial = 0; trial < options_.trials; ++trial) {
      for (std::size_t i = 0; i < modes.size(); ++i)
        times.at(i).push_back(time(modes.at(i), options_.launches));
    }
    const std::array wrong{count_wrong(modes[0]), count_wrong(modes[1])};

    double uses_graph = 0;
    harness::Api{}.check(tuttiBatchGetStat(batch_.get(), tuttiBatchUsesGraph, &uses_graph));
    constexpr std::string_view kRow = "{:<2}{:<12}{:>12.5}{:>9}\n";
    worker_.print(fmt::format("# {} all-reduces of {} bytes, each behind a kernel, on {} ranks of {}\n",
                              options_.calls, kWords * sizeof(std::uint32_t), worker_.count(),
                              harness::describe_device().name) +
                  fmt::format(kRow, "#", "way", "us", "#wrong") +
                  fmt::format(kRow, "", "one-by-one", median(times[0]), wrong[0]) +
                  fmt::format(kRow, "", "batch", median(times[1]), wrong[1]) +
                  fmt::format("# The batch is {:.2f} times as fast. Rank 0 launches it {}.\n",
                              median(times[0]) / median(times[1]), uses_graph > 0 ? "as a graph" : "plain"));
    return wrong[0] + wrong[1] == 0;
  }

 private:
  static ncclResult_t enqueue(void* const* buffers, void* user, tuttiStream_t stream) {
    const auto& self = *static_cast<const BatchBench*>(user);
    for (std::size_t at = 0; at < self.words_; at += kWords) {
      std::uint32_t* words = static_cast<std::uint32_t*>(buffers[0]) + at;
      harness::increment(words, stream);
      const ncclResult_t result =
          ncclAllReduce(words, words, kWords, ncclUint32, ncclSum, self.comm_.get(), stream);
      if (result != ncclSuccess) return result;
    }
    return ncclSuccess;
  }

  /// Microseconds for one launch, on the slowest rank.
  double time(const std::function<ncclResult_t()>& mode, int launches) {
    const harness::Api api;
    worker_.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < launches; ++i) api.check(mode());
    harness::synchronize(stream_.get());
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    ncclResult_t state = ncclSuccess;
    api.check(ncclCommGetAsyncError(comm_.get(), &state));
    api.check(state);
    return std::ranges::max(worker_.all_gather(elapsed.count() / launches));
  }

  /// Word i of rank r starts as i + r.
  std::size_t count_wrong(const std::function<ncclResult_t()>& mode) {
    std::vector<std::uint32_t> words(words_);
    const std::span bytes = std::as_writable_bytes(std::span(words));
    std::iota(words.begin(), words.end(), worker_.index());
    harness::copy(memory_.get(), bytes.data(), bytes.size(), stream_.get());
    time(mode, 1);
    harness::copy(bytes.data(), memory_.get(), bytes.size(), stream_.get());

    const auto ranks = static_cast<std::uint32_t>(worker_.count());
    std::size_t wrong = 0;
    for (std::uint32_t i = 0; i < words.size(); ++i)
      wrong += words[i] != ranks * i + ranks * (ranks + 1) / 2 ? 1 : 0;
    const std::vector<std::size_t> all = worker_.all_gather(wrong);
    return std::reduce(all.begin(), all.end());
  }

  const BatchOptions& options_;
  Worker& worker_;
  std::size_t words_;
  harness::Stream stream_ = harness::create_stream();
  harness::Buffer memory_ = harness::allocate(words_ * sizeof(std::uint32_t));
  void* buffer_ = memory_.get();
  OwnedComm comm_ = open_communicator(worker_);
  std::unique_ptr<tuttiBatch, decltype(&tuttiBatchDestroy)> batch_{nullptr, tuttiBatchDestroy};
};

}  // namespace

int run_batches(int argc, char** argv) noexcept {
  return run_as_one_worker("batch_perf", [&](Worker& worker) {
    BatchOptions options;
    CLI::App app("Times a batch beside the same calls made one by one, and checks both. Run it under mpirun.",
                 "batch_perf");
    app.option_defaults()->always_capture_default();
    app.add_option("--calls", options.calls, "All-reduces in the batch")->check(CLI::Range(1, 100'000));
    app.add_option("-n,--iters", options.launches, "Launches in a trial")->check(CLI::Range(1, 1'000'000));
    app.add_option("--trials", options.trials, "Trials of each way; times are their medians")
        ->check(CLI::Range(1, 1'000'000));
    if (const std::optional<int> code = parse_flags(app, argc, argv, worker.index() == 0)) return *code;
    select_device(worker.index());
    return BatchBench(options, worker).run() ? 0 : 1;
  });
}

}  // namespace tutti::perf
