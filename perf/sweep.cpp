#include "sweep.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "bench.hpp"
#include "harness/guard.hpp"
#include "report.hpp"

namespace tutti::perf {
namespace {

using harness::Pattern;

constexpr std::size_t kRotationBytes = std::size_t{192} << 20;

template <std::size_t kSize>
void set_text(std::array<char, kSize>& field, std::string_view text) {
  text.copy(field.data(), kSize - 1);
}

/// The API's count for a row of `elements` in the larger buffer, rounded as rccl-tests does.
std::size_t count_for(Pattern pattern, std::size_t elements, int ranks) {
  const std::size_t part = elements / static_cast<std::size_t>(ranks);
  if (pattern == Pattern::kAllGather || pattern == Pattern::kReduceScatter) return part / 4 * 4;
  const bool split = pattern >= Pattern::kGather && pattern <= Pattern::kAllToAllv;
  return split ? part : elements;
}

/// Room for each call of a group to have its own region, since calls that share one depend on each other.
std::size_t group_buffer_bytes(const Options& options) {
  const std::size_t wanted =
      std::min(options.max_bytes, kRotationBytes) * static_cast<std::size_t>(options.grouped);
  return std::max(options.max_bytes, std::min(wanted, kRotationBytes));
}

class Sweep {
 public:
  Sweep(const Options& options, Worker& worker)
      : options_(options),
        worker_(worker),
        total_(worker.group().count * options.ranks_per_thread),
        watchdog_(std::chrono::seconds(options.watchdog_seconds)),
        context_{options, worker, watchdog_, {}, 0} {
    if (options.root >= total_) {
      throw std::runtime_error(fmt::format("-r names a rank past the last, which is {}", total_ - 1));
    }
    // The first call, which is part of init, has one float for each rank.
    context_.capacity =
        std::max(group_buffer_bytes(options), sizeof(float) * 4 * static_cast<std::size_t>(total_)) +
        (options.rotate ? kRotationBytes : 0);
    for (int local = 0; local < options.ranks_per_thread; ++local) add_rank(local);
    std::ranges::sort(results_.ranks, {}, &RankInfo::rank);
    context_.ranks = ranks_;

    add_library([&] {
      return open_nccl({}, "Tutti " TUTTI_VERSION ", " TUTTI_BACKEND " back end", worker, ranks_,
                       options.registration);
    });
    if (!options.versus.empty()) add_peer();
  }

  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;

  ~Sweep() {
    for (std::size_t i = 0; i < libraries_.size(); ++i) {
      const Watchdog::Step step(watchdog_, "the teardown of " + title_of(i));
      libraries_[i].reset();
    }
  }

  Results run() {
    worker_.print(format_heading(options_, results_));
    for (int cycle = 0; options_.cycles == 0 || cycle < options_.cycles; ++cycle) {
      for (const ncclDataType_t type : options_.types) {
        for (const ncclRedOp_t op : options_.ops) {
          run_series({.pattern = options_.pattern, .type = type, .op = op, .ranks = total_}, cycle);
        }
      }
    }
    worker_.print(format_summary(options_, summarise(results_)));
    worker_.barrier();
    return results_;
  }

 private:
  [[nodiscard]] std::string title_of(std::size_t library) const {
    return library == 0 ? "Tutti" : options_.versus;
  }

  [[nodiscard]] std::size_t guarded_bytes() const { return context_.capacity + harness::kMaxGuardBytes; }

  [[nodiscard]] harness::Buffer allocate() const {
    if (options_.registration == Registration::kNone)
      return harness::allocate(guarded_bytes(), options_.memory);
    return harness::allocate_shareable(guarded_bytes());
  }

  void add_rank(int local) {
    const auto number_among = [&](int workers_before) {
      return workers_before * options_.ranks_per_thread + local;
    };
    const int in_job = number_among(worker_.index());
    const int device = options_.first_device
                           ? *options_.first_device + number_among(worker_.index() % options_.threads)
                           : in_job;
    Rank rank{.number = number_among(worker_.group().index),
              .device = select_device(device),
              .capacity = context_.capacity};
    if (!options_.null_stream) rank.stream = streams_.emplace_back(harness::create_stream()).get();
    rank.in = buffers_.emplace_back(allocate()).get();
    rank.out = buffers_.emplace_back(allocate()).get();
    harness::fill(rank.in, std::byte{}, context_.capacity, rank.stream);
    ranks_.push_back(rank);

    const harness::Device described = harness::describe_device();
    fnuz_ = described.fnuz;
    const int group =
        options_.group_of_process ? options_.group_of_process(worker_.index() / options_.threads) : 0;
    RankInfo info{.rank = in_job, .group = group, .pid = getpid(), .device = rank.device};
    gethostname(info.host.data(), info.host.size() - 1);
    set_text(info.bus_id, described.bus_id);
    set_text(info.name, described.name);
    for (const RankInfo& each : worker_.all_gather(info)) results_.ranks.push_back(each);
  }

  void add_peer() {
    if (options_.versus == "mpi") return add_library([&] { return open_mpi(ranks_[0]); });
    if (options_.versus == "copy") return add_library([&] { return open_copy(ranks_); });
    if (options_.versus == "pcie") return add_library([&] { return open_pcie(ranks_); });
    // Tutti has already read its settings, so only the peer library sees --vs-env.
    for (const std::string& setting : options_.peer_settings) worker_.export_setting(setting);
    const harness::Api api = harness::Api::load(options_.versus);
    if (!options_.registers_peer)
      return add_library([&] { return open_nccl(api, options_.versus, worker_, ranks_); });

    peer_ranks_ = ranks_;
    for (Rank& rank : peer_ranks_) {  // a library may register only what it has allocated
      harness::use_device(rank.device);
      rank.in = buffers_.emplace_back(harness::allocate_shareable(guarded_bytes(), api)).get();
      rank.out = buffers_.emplace_back(harness::allocate_shareable(guarded_bytes(), api)).get();
      harness::fill(rank.in, std::byte{}, rank.capacity, rank.stream);
    }
    add_library([&] { return open_nccl(api, options_.versus, worker_, peer_ranks_, options_.registration); });
  }

  /// Also measures what the library costs to start, up to the end of a first call.
  template <class Open>
  void add_library(Open open) {
    const harness::Case call{.count = static_cast<std::size_t>(total_), .ranks = total_};
    const Workload workload(call, fnuz_);
    const auto free_memory = [&] {
      worker_.barrier();
      harness::use_device(ranks_[0].device);
      const std::optional<std::size_t> bytes = harness::free_device_memory();
      worker_.barrier();
      return bytes;
    };

    const std::optional<std::size_t> before = free_memory();
    const auto start = std::chrono::steady_clock::now();
    {
      const Watchdog::Step step(watchdog_, "the init of " + title_of(libraries_.size()));
      libraries_.push_back(open());
    }
    Library& library = *libraries_.back();
    library.prepare(call, workload);
    Bench(context_, workload, call, false).run_once(library);
    worker_.barrier();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const std::optional<std::size_t> after = free_memory();

    LibraryInfo& info = results_.libraries.emplace_back(LibraryInfo{library.name(), elapsed.count()});
    if (!before || !after) return;
    const auto ranks_on_device =
        static_cast<double>(std::ranges::count(results_.ranks, results_.ranks[0].bus_id, &RankInfo::bus_id));
    info.mib_per_rank =
        (static_cast<double>(*before) - static_cast<double>(*after)) / ranks_on_device / (1 << 20);
  }

  /// Runs all roots and sizes for one type and operator.
  void run_series(harness::Case call, int cycle) {
    const Workload workload(call, fnuz_);
    const std::size_t element_bytes = workload.numbers().size();
    for (const auto& library : libraries_) library->prepare(call, workload);
    const auto write_inputs = [&](const Rank& rank) {
      harness::use_device(rank.device);
      for (std::byte* buffer : {rank.in, rank.out}) {
        workload.write_input(buffer, context_.capacity / element_bytes, rank.number, 0, rank.stream);
      }
    };
    std::ranges::for_each(ranks_, write_inputs);
    std::ranges::for_each(peer_ranks_, write_inputs);
    worker_.barrier();

    for (call.root = options_.root.value_or(0); call.root <= options_.root.value_or(total_ - 1);
         ++call.root) {
      for (const std::size_t size : options_.sizes()) {
        call.count = count_for(call.pattern, size / element_bytes, total_);
        Row& row = results_.rows.emplace_back(run_row(call, workload));
        row.cycle = cycle;
        worker_.print(format_row(options_, row));
      }
    }
  }

  Row run_row(const harness::Case& call, const Workload& workload) {
    std::vector<Library*> supporting;
    for (const auto& library : libraries_) {
      if (library->supports(call)) supporting.push_back(library.get());
    }
    Row row{call};
    const auto run_cell = [&](bool in_place) {
      Bench bench(context_, workload, call, in_place);
      row.bytes = bench.bytes();
      const std::vector<Measurement> measured = bench.measure(supporting);
      return Cell{measured[0], measured.size() > 1 ? std::optional(measured[1]) : std::nullopt};
    };
    if (options_.out_of_place) {
      row.out_of_place = run_cell(false);
      std::this_thread::sleep_for(std::chrono::microseconds(options_.delay_microseconds));
    }
    row.in_place = run_cell(true);
    return row;
  }

  const Options& options_;
  Worker& worker_;
  int total_;
  bool fnuz_ = false;
  std::vector<harness::Stream> streams_;
  std::vector<harness::Buffer> buffers_;
  std::vector<Rank> ranks_;
  std::vector<Rank> peer_ranks_;  ///< empty unless the peer library has its own buffers
  Watchdog watchdog_;
  SweepContext context_;
  std::vector<std::unique_ptr<Library>> libraries_;
  Results results_;
};

}  // namespace

Results run_sweep(const Options& options, Worker& worker) { return Sweep(options, worker).run(); }

}  // namespace tutti::perf
