// The entry point of tutti-bert.
#include <cstdio>
#include <cstdlib>

#include "bert/all_ranks.hpp"
#include "bert/files/checkpoint.hpp"
#include "bert/inference.hpp"

namespace tutti::bert {
namespace {

void print_error(int rank, const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "tutti-bert: rank %d: %s\n", rank, error.what()));
}

void save_seeded(const std::string& folder, perf::Worker& worker) {
  run_on_all_ranks(worker, [&] {
    if (worker.index() == 0) save_folder(*seeded_checkpoint({}), folder);
  });
}

int run_rank(const perf::Processes& processes, int argc, char** argv) {
  try {
    const std::variant<Options, int> parsed = parse_options(argc, argv, processes.index() == 0);
    if (const int* code = std::get_if<int>(&parsed)) return *code;
    const auto& options = std::get<Options>(parsed);
    perf::Job job(processes, 1);
    perf::Worker worker(job, 0);
    options.save.empty() ? run_inference(options, worker) : save_seeded(options.save, worker);
    return 0;
  } catch (const SharedFailure& error) {
    print_error(processes.index(), error);
    return 1;
  } catch (const std::exception& error) {
    print_error(processes.index(), error);
    std::_Exit(1);  // skips MPI_Finalize, which would wait; the launcher kills the other processes
  }
}

}  // namespace
}  // namespace tutti::bert

int main(int argc, char** argv) try {
  return tutti::bert::run_rank(tutti::perf::Processes(), argc, argv);
} catch (const std::exception& error) {
  tutti::bert::print_error(0, error);
  return 1;
}
