#include "program.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <thread>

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

int run(const Options& options, const Processes& processes) {
  check_peer(options, processes);
  if (options.timeout_seconds > 0)
    setenv("TUTTI_TIMEOUT", std::to_string(options.timeout_seconds).c_str(), 1);
  harness::reserve_queues(options.threads * options.ranks_per_thread);
  std::ofstream json;
  const auto check_json = [&] {
    if (!json) throw std::runtime_error(fmt::format("cannot write {}", options.json));
  };
  if (!options.json.empty() && processes.index() == 0) json.open(options.json);
  check_json();

  Job job(processes, options.threads);
  const auto work = [&](int thread) {
    Worker worker(job, thread);
    return run_or_exit(program_name(options.pattern), [&] { return run_sweep(options, worker); });
  };
  std::vector<std::jthread> threads;
  for (int thread = 1; thread < options.threads; ++thread) threads.emplace_back(work, thread);
  const Results results = work(0);

  if (json.is_open()) json << format_json(options, results) << std::flush;
  check_json();
  return summarise(results).wrong == 0 ? 0 : 1;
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
