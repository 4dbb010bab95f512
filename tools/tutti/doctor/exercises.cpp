#include "doctor/exercises.hpp"

#include <fmt/core.h>
#include <tutti/batch.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <memory>

#include "doctor/isolation.hpp"
#include "harness/api.hpp"
#include "plan/planner.hpp"
#include "support/error.hpp"
#include "support/math.hpp"

namespace tutti::doctor {
namespace {

using Word = std::uint32_t;
using Stopwatch = std::chrono::steady_clock;

constexpr std::size_t kMostWords = std::size_t{4} << 20;
constexpr const char* kLinkAdvice =
    "Mend any warning above about the IOMMU or the BAR. Until then, NCCL_P2P_DISABLE=1 avoids peer memory.";

void check(ncclResult_t result) { harness::Api{}.check(result); }

double microseconds_since(Stopwatch::time_point start) {
  return std::chrono::duration<double, std::micro>(Stopwatch::now() - start).count();
}

/// Other for every rank, place and round, so that stale and misplaced data show.
Word word_of(int rank, std::size_t index, std::uint64_t round) {
  return static_cast<Word>(mix(mix(mix(0, round), rank), index));
}

class Rank {
 public:
  /// Expects `device` to be current.
  Rank(int number, int ranks, int device) : number_(number), ranks_(ranks), device_(device) {
    harness::fill(out_.get(), {}, kMostWords * sizeof(Word), stream_.get());
  }

  void join(const ncclUniqueId& id) {
    ncclComm_t comm = nullptr;
    check(ncclCommInitRank(&comm, ranks_, id, number_));
    comm_.reset(comm);
  }
  void leave() { comm_.reset(); }

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] ncclComm_t comm() const { return comm_.get(); }

  [[nodiscard]] nlohmann::json fact(const char* name) const {
    std::unordered_map<std::string, std::string> dump;
    check(ncclCommDump(comm(), dump));
    return nlohmann::json::parse(dump.at(name));
  }

  /// Returns how many words of an all-reduce, or of a message to the next rank, were wrong.
  [[nodiscard]] std::size_t count_wrong(harness::Pattern pattern, std::size_t count,
                                        std::uint64_t round) const {
    std::vector<Word> words(count);
    auto* bytes = reinterpret_cast<std::byte*>(words.data());
    for (std::size_t i = 0; i < count; ++i) words[i] = word_of(number_, i, round);
    harness::copy(in_.get(), bytes, count * sizeof(Word), stream());
    run(pattern, count, 1);
    harness::copy(bytes, out_.get(), count * sizeof(Word), stream());
    for (int rank = 0; rank < ranks_; ++rank) {
      if (pattern == harness::Pattern::kSendRecv && (rank + 1) % ranks_ != number_) continue;
      for (std::size_t i = 0; i < count; ++i) words[i] -= word_of(rank, i, round);
    }
    return count - static_cast<std::size_t>(std::ranges::count(words, 0));
  }

  /// Microseconds for an all-reduce: the best of `trials`.
  [[nodiscard]] double time(std::size_t count, int trials, int calls) const {
    double best = 1e300;
    for (int trial = 0; trial < trials; ++trial) {
      const Stopwatch::time_point start = Stopwatch::now();
      run(harness::Pattern::kAllReduce, count, calls);
      best = std::min(best, microseconds_since(start) / calls);
    }
    return best;
  }

 private:
  [[nodiscard]] tuttiStream_t stream() const { return harness::kOnGpu ? stream_.get() : nullptr; }

  void run(harness::Pattern pattern, std::size_t count, int calls) const {
    for (int call = 0; call < calls; ++call) {
      harness::Api{}.issue({pattern, count, ncclUint32, ncclSum, 0, ranks_}, sizeof(Word),
                           {comm(), number_, stream(), in_.get(), out_.get()});
    }
    harness::synchronize(stream());
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(comm(), &state));
    check(state);
  }

  int number_;
  int ranks_;
  int device_;
  harness::Stream stream_ = harness::create_stream();
  harness::Buffer in_ = harness::allocate(kMostWords * sizeof(Word));
  harness::Buffer out_ = harness::allocate(kMostWords * sizeof(Word));
  std::unique_ptr<ncclComm, decltype(&ncclCommAbort)> comm_{nullptr, ncclCommAbort};
};

/// Throws unless every call gives exactly the right words.
void expect_exact(const Rank& rank, harness::Pattern pattern, std::uint64_t rounds) {
  static constexpr std::array<std::size_t, 4> kCounts{2, 257, 40'001, 300'007};
  std::size_t wrong = 0;
  for (std::uint64_t round = 0; round < rounds; ++round) {  // to the end, or the peers would be left waiting
    wrong += rank.count_wrong(pattern, kCounts.at(round % kCounts.size()), round);
  }
  if (wrong != 0) fail(ncclInternalError, "{} words are wrong", wrong);
}

/// The ranks of a route, each run by a thread.
class Ensemble {
 public:
  explicit Ensemble(const Route& route) {
    for (const int device : route.devices) {
      harness::use_device(device);
      ranks_.emplace_back(static_cast<int>(ranks_.size()), static_cast<int>(route.devices.size()), device);
    }
  }

  [[nodiscard]] const Rank& first() const { return ranks_.front(); }

  /// In a new communicator. Returns how many microseconds that took.
  double meet(std::string_view variant) {
    for (Rank& rank : ranks_) rank.leave();
    setenv("TUTTI_ALGO", std::string(variant).c_str(), 1);
    const Stopwatch::time_point start = Stopwatch::now();
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id));
    each([&](Rank& rank) { rank.join(id); });
    return microseconds_since(start);
  }

  template <class Body>
  void each(Body body) {
    std::vector<std::future<void>> running;
    for (Rank& rank : ranks_) {
      running.push_back(std::async(std::launch::async, [&body, &rank] {
        harness::use_device(rank.device());
        body(rank);
      }));
    }
    for (auto& future : running) future.get();
  }

 private:
  std::vector<Rank> ranks_;
};

void prepare_environment(const Route& route, const Limits& limits) {
  harness::reserve_queues(static_cast<int>(route.devices.size()));
  setenv("TUTTI_TIMEOUT", fmt::format("{:.0f}", limits.timeout.count()).c_str(), 1);
  setenv("NCCL_COMM_BLOCKING", "1", 1);
  if (route.staged) setenv("NCCL_P2P_DISABLE", "1", 1);
  for (const char* name : {"NCCL_COMM_ID", "TUTTI_TRACE", "TUTTI_BATCH"})
    unsetenv(name);  // those are for jobs
}

Finding check_variants(Ensemble& ensemble, const Route& route) {
  Finding finding{"exactness", route.label, Verdict::kOk, "every variant, and messages, give exact results"};
  const auto attempt = [&](std::string_view name, std::string_view variant, harness::Pattern pattern) {
    finding.figures[std::string(name)] = false;
    if (finding.detail.find("TUTTI_TIMEOUT") != std::string::npos) return;  // each would take as long
    try {
      ensemble.meet(variant);
      ensemble.each([&](const Rank& rank) { expect_exact(rank, pattern, 12); });
      finding.figures[std::string(name)] = true;
    } catch (const std::runtime_error& error) {
      const bool first = std::exchange(finding.verdict, Verdict::kFailure) == Verdict::kOk;
      finding.detail = fmt::format("{}{}: {}", first ? "" : finding.detail + "; ", name, error.what());
    }
  };
  for (std::size_t i = 0; i < kVariantCount; ++i) {
    if (implements(static_cast<Variant>(i), Kind::kAllReduce, 2))
      attempt(kVariantNames.at(i), kVariantNames.at(i), harness::Pattern::kAllReduce);
  }
  attempt("send-receive", "auto", harness::Pattern::kSendRecv);
  if (finding.verdict == Verdict::kOk) return finding;
  finding.advice =
      harness::kOnGpu && !route.staged ? kLinkAdvice : "Please report this, with the output of --json.";
  return finding;
}

/// Microseconds for an all-reduce of `bytes`, as the first rank sees them.
double time_all_reduce(Ensemble& ensemble, std::size_t bytes, int trials, int calls) {
  double best = 0;
  ensemble.each([&](const Rank& rank) {
    const double time = rank.time(bytes / sizeof(Word), trials, calls);
    if (&rank == &ensemble.first()) best = time;
  });
  return best;
}

/// The best of four trials of `most_calls`, or of as many calls as fit in `budget` if one takes `once`.
double refine(Ensemble& ensemble, std::size_t bytes, double once, int most_calls, double budget) {
  constexpr int kTrials = 4;
  const auto calls = static_cast<int>(std::min<double>(budget / once, kTrials * most_calls));
  const int trials = std::min(calls, kTrials);
  return calls == 0 ? once : time_all_reduce(ensemble, bytes, trials, calls / trials);
}

Finding check_speed(Ensemble& ensemble, const Route& route, Seconds budget) {
  constexpr std::size_t kGrowth = 4;
  // A third each: for the small size, for finding the large one, and for the large one.
  const double share = std::chrono::duration<double, std::micro>(budget).count() / 3;
  const double start = ensemble.meet("auto");
  std::size_t bytes = kKiB;
  double once = time_all_reduce(ensemble, bytes, 2, 1);  // the first call may load the kernel
  const double small = refine(ensemble, bytes, once, 200, share);
  for (double spent = 0; bytes < kMostWords * sizeof(Word) && spent + kGrowth * once <= share;
       spent += once) {
    bytes *= kGrowth;
    once = time_all_reduce(ensemble, bytes, 1, 1);
  }
  const double large = refine(ensemble, bytes, once, 4, share);
  const auto ranks = static_cast<double>(route.devices.size());
  const double bandwidth = 2 * (ranks - 1) / ranks * static_cast<double>(bytes) / large / 1000;
  return {"speed",
          route.label,
          Verdict::kOk,
          fmt::format("all-reduce takes {:.1f} us at 1 KiB, and has {:.{}f} GB/s of bus bandwidth at {} {}; "
                      "init takes {:.0f} ms",
                      small, bandwidth, bandwidth < 1 ? 6 : 1, bytes / (bytes < kMiB ? kKiB : kMiB),
                      bytes < kMiB ? "KiB" : "MiB", start / 1000),
          bytes < kMostWords * sizeof(Word)
              ? "A larger call would have taken too long. More --seconds allow one."
              : "",
          {{"latency_us", small},
           {"bus_gb_per_s", bandwidth},
           {"large_bytes", bytes},
           {"init_ms", start / 1000}}};
}

Finding check_transport(const Rank& rank, const char* name, const Route& route, std::string advice) {
  const std::string transport = rank.fact("transport");
  const nlohmann::json fallback = rank.fact("fallback");
  if (fallback.is_null()) return {name, route.label, Verdict::kOk, "the ranks use " + transport};
  return {
      name, route.label, Verdict::kWarning,
      fmt::format("the ranks use {}, since peer memory failed on {}", transport, fallback.get<std::string>()),
      std::move(advice)};
}

Finding check_graphs(const Device& device, ncclComm_t comm) {
  const harness::Stream stream = harness::create_stream();
  const harness::Buffer words = harness::allocate(harness::kIncremented * sizeof(Word));
  const auto body = [](void* const* buffers, void*, tuttiStream_t on) {
    for (int kernel = 0; kernel < 16; ++kernel) harness::increment(static_cast<Word*>(*buffers), on);
    return ncclSuccess;
  };
  void* buffer = words.get();
  tuttiBatch_t batch = nullptr;
  check(tuttiBatchCreate(&batch, comm, body, nullptr, &buffer, 1));
  for (int launch = 0; launch < 20; ++launch) check(tuttiBatchLaunch(batch, stream.get()));
  harness::synchronize(stream.get());
  double graph = 0;
  double plain = 0;
  check(tuttiBatchGetStat(batch, tuttiBatchGraphMicroseconds, &graph));
  check(tuttiBatchGetStat(batch, tuttiBatchPlainMicroseconds, &plain));
  check(tuttiBatchDestroy(batch));

  if (graph == 0)
    return {"graphs", device.label(), Verdict::kSkipped, "a graph could not be built, or TUTTI_BATCH is set"};
  return {
      "graphs",
      device.label(),
      graph <= plain ? Verdict::kOk : Verdict::kWarning,
      fmt::format("16 small kernels take {:.1f} us as a graph and {:.1f} us one by one", graph, plain),
      graph <= plain ? "" : "Batches take the faster way by themselves. Try your own program without graphs.",
      {{"graph_us", graph}, {"plain_us", plain}}};
}

}  // namespace

Findings exercise_device(const Device& device, const Limits& limits) {
  const Route alone{device.label(), {device.number}};
  prepare_environment(alone, limits);
  Ensemble ensemble(alone);
  ensemble.meet("auto");
  Findings findings{{"kernels", device.label(), Verdict::kOk,
                     fmt::format("they load on {}", ensemble.first().fact("deviceName").get<std::string>())}};
  if (harness::kOnGpu) findings.push_back(check_graphs(device, ensemble.first().comm()));
  return findings;
}

Findings exercise_link(const Route& route, const Limits& limits) {
  prepare_environment(route, limits);
  Ensemble ensemble(route);
  ensemble.meet("auto");
  Findings findings{check_transport(ensemble.first(), "link", route, kLinkAdvice),
                    check_variants(ensemble, route)};
  if (findings.back().verdict == Verdict::kOk)
    findings.push_back(check_speed(ensemble, route, limits.timing));
  return findings;
}

Findings exercise_processes(const Route& route, const Limits& limits) {
  prepare_environment({.devices = {0}}, limits);
  std::string advice = "Let containers share IPC and process namespaces (--ipc=host --pid=host).";
  if (TUTTI_BACKEND_AMD) {
    const char* mode = std::getenv("HSA_ENABLE_IPC_MODE_LEGACY");
    advice = fmt::format("HSA_ENABLE_IPC_MODE_LEGACY is {}; try it with the other of 0 and 1. {}",
                         mode != nullptr ? mode : "unset", advice);
  }
  const auto take_part = [&](int number, const ncclUniqueId& id) {
    harness::use_device(route.devices.at(number));
    Rank rank(number, 2, route.devices.at(number));
    rank.join(id);
    Finding finding = check_transport(rank, "ipc", route, advice);
    expect_exact(rank, harness::Pattern::kAllReduce, 4);
    return finding;
  };

  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail_system("open a pipe");
  ncclUniqueId id{};
  Child peer([&] {
    if (read(ends[0], &id, sizeof id) != sizeof id) fail_system("read the unique id");
    return take_part(1, id);
  });
  check(ncclGetUniqueId(&id));
  if (write(ends[1], &id, sizeof id) != sizeof id) fail_system("pass the unique id on");
  const Finding finding = take_part(0, id);
  peer.result(limits.peer);
  return {finding};
}

}  // namespace tutti::doctor
