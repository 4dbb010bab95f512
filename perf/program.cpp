#include "program.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "records.hpp"
#include "report.hpp"
#include "sweep.hpp"

namespace tutti::perf {
namespace {

std::string program_name(harness::Pattern pattern) { return fmt::format("{}_perf", name_of(pattern)); }

void check_peer(const Options& options, const Processes& processes) {
  if (options.versus != "mpi") return;
  if (harness::kOnGpu) throw std::runtime_error("--vs mpi compares on host buffers: use the host back end");
  if (!processes.uses_mpi() || options.threads * options.ranks_per_thread != 1) {
    throw std::runtime_error("--vs mpi needs mpirun, and one rank in each process");
  }
}

/// A file that the first process writes. It is opened before the run, so that a bad path fails at once.
class ResultFile {
 public:
  ResultFile(std::string path, const Processes& processes) : path_(std::move(path)) {
    if (!path_.empty() && processes.index() == 0) file_.open(path_);
    check();
  }

  void write(const std::string& text) {
    if (file_.is_open()) file_ << text << std::flush;
    check();
  }

 private:
  void check() const {
    if (!file_) throw std::runtime_error(fmt::format("cannot write {}", path_));
  }

  std::string path_;
  std::ofstream file_;
};

int run(const Options& options, const Processes& processes) {
  check_peer(options, processes);
  if (options.timeout_seconds > 0)
    setenv("TUTTI_TIMEOUT", std::to_string(options.timeout_seconds).c_str(), 1);
  harness::reserve_queues(options.threads * options.ranks_per_thread);
  ResultFile json(options.json, processes);
  ResultFile records(options.records, processes);

  Job job(processes, options.threads);
  const auto work = [&](int thread) {
    Worker worker(job, thread);
    if (options.group_of_process) worker.split(options.group_of_process(processes.index()));
    return run_or_exit(program_name(options.pattern), [&] { return run_sweep(options, worker); });
  };
  std::vector<std::jthread> threads;
  for (int thread = 1; thread < options.threads; ++thread) threads.emplace_back(work, thread);
  const Results results = work(0);

  if (!options.json.empty()) json.write(format_json(options, results));
  if (!options.records.empty()) records.write(format_records(options, results));
  const Summary summary = summarise(results);
  return summary.wrong == 0 && options.is_fast_enough(summary.bus_bandwidth) ? 0 : 1;
}

}  // namespace

int run_program(harness::Pattern pattern, int argc, char** argv) noexcept {
  return run_or_exit(program_name(pattern), [&] {
    const Processes processes;
    const std::variant<Options, int> parsed = parse_options(pattern, argc, argv, processes.index() == 0);
    if (const int* code = std::get_if<int>(&parsed)) return *code;
    // Exits before `processes` is destroyed, which would wait for the other processes.
    return run_or_exit(program_name(pattern), [&] { return run(std::get<Options>(parsed), processes); });
  });
}

}  // namespace tutti::perf
