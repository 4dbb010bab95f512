#include "tune/benchmarks.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "harness/guard.hpp"

namespace tutti::perf {
namespace {

std::string make_scratch_file() {
  std::string path = std::filesystem::temp_directory_path() / "tutti-tune-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) throw std::runtime_error("cannot make a file such as " + path);
  close(file);
  return path;
}

}  // namespace

BenchmarkFactory::BenchmarkFactory(Worker& worker, std::uint64_t max_bytes, int trials)
    : worker_(worker),
      rank_{.number = worker.index(),
            .device = select_device(worker.index()),
            .capacity = max_bytes * static_cast<std::size_t>(worker.count())},
      // Time graphs: launch overhead would hide the differences between the kernels.
      options_{.warmups = 1,
               .graph_launches = harness::kOnGpu ? 1 : 0,
               .trials = trials,
               .average = Average::kMax},
      tuning_path_(make_scratch_file()),
      stream_(harness::create_stream()),
      buffers_{harness::allocate(rank_.capacity),
               harness::allocate(rank_.capacity + harness::kMaxGuardBytes)} {
  if (harness::kOnGpu) rank_.stream = stream_.get();
  rank_.in = buffers_[0].get();
  rank_.out = buffers_[1].get();
  harness::fill(rank_.in, std::byte{}, rank_.capacity, rank_.stream);

  setenv("TUTTI_TUNING_FILE", tuning_path_.c_str(), 1);
  use_rules({});
  read_comm_info();
  // On a shared GPU, each further communicator would get fewer blocks than the first.
  if (key_.interconnect != Interconnect::kCpuMemory)
    setenv("NCCL_MAX_CTAS", std::to_string(key_.channels).c_str(), 1);
  baseline_ = open_library();
  control_ = open_library();
}

BenchmarkFactory::~BenchmarkFactory() { unlink(tuning_path_.c_str()); }

void BenchmarkFactory::read_comm_info() {
  std::unordered_map<std::string, std::string> dump;
  harness::Api{}.check(ncclCommDump(open_communicator(worker_).get(), dump));
  const auto value = [&](const char* name) { return nlohmann::json::parse(dump.at(name)); };
  const auto* interconnect = std::ranges::find(kInterconnectNames, value("medium").get<std::string>());
  key_ = {worker_.count(), static_cast<Interconnect>(interconnect - kInterconnectNames.begin()),
          value("channels")};
  if (value("hosts") != 1) {
    const auto* network = std::ranges::find(kNetworkNames, value("network").get<std::string>());
    key_.fabric = {value("hosts"), value("rails"), static_cast<Network>(network - kNetworkNames.begin())};
  }
  threads_ = value("lanes");
  device_ = value("deviceName");

  const std::vector<std::size_t> devices = worker_.all_gather(std::hash<std::string>{}(device_));
  if (std::ranges::count(devices, devices[0]) != std::ssize(devices)) {
    throw std::runtime_error("the ranks have different devices, and a tuning file is for one sort");
  }
}

void BenchmarkFactory::use_rules(std::vector<MeasuredRule> rules) const {
  Tuning tuning{device_};
  if (!rules.empty()) tuning.sections.push_back({key_, std::move(rules)});
  if (!(std::ofstream(tuning_path_) << format_tuning(tuning) << std::flush)) {
    throw std::runtime_error("cannot write " + tuning_path_);
  }
}

std::shared_ptr<Library> BenchmarkFactory::open_library() {
  return open_nccl({}, "Tutti", worker_, {&rank_, 1});
}

Benchmark BenchmarkFactory::open(Kind kind, std::optional<Candidate> candidate) {
  std::vector<MeasuredRule> rules;
  if (candidate) rules.push_back({{kind, 0, UINT64_MAX, candidate->variant, candidate->grid}});
  use_rules(rules);
  const std::shared_ptr<Library> own = open_library();

  const harness::Case series{.pattern = static_cast<harness::Pattern>(kind), .ranks = worker_.count()};
  std::optional<Workload>& made = workloads_.at(reduces(kind) ? 1 : 0);
  const Workload& workload = made ? *made : made.emplace(series, false);
  const std::array libraries{baseline_.get(), control_.get(), own.get()};
  for (Library* library : libraries) library->prepare(series, workload);

  return [this, own, libraries, series, &workload](std::uint64_t bytes, bool checks) {
    harness::Case call = series;
    call.count = bytes / sizeof(float);
    options_.checks = checks ? 1 : 0;
    options_.iterations =
        static_cast<int>(std::clamp<std::uint64_t>((std::uint64_t{16} << 20) / bytes, 4, 40));
    Watchdog none(std::chrono::seconds(0));
    const SweepContext context{options_, worker_, none, {&rank_, 1}, rank_.capacity};
    const std::vector<Measurement> measured = Bench(context, workload, call, false).measure(libraries);
    for (const Measurement& measurement : measured) {
      if (measurement.wrong > 0U) throw std::runtime_error("a result is wrong; please report this");
    }
    return TrialTimes{measured[0].trials, measured[1].trials, measured[2].trials};
  };
}

}  // namespace tutti::perf
