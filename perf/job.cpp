#include "job.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#if TUTTI_PERF_MPI
#include <mpi.h>
#endif

namespace tutti::perf {
namespace {

bool was_launched() {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
      [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

#if TUTTI_PERF_MPI

// Without a launcher, MPI is not initialised, because that would start a daemon.
Processes::Processes() : uses_mpi_(was_launched()) {
  if (!uses_mpi_) return;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &index_);
  MPI_Comm_size(MPI_COMM_WORLD, &count_);
}

Processes::~Processes() {
  if (uses_mpi_) MPI_Finalize();
}

void Processes::all_gather(std::span<const std::byte> own, std::span<std::byte> all) const {
  if (!uses_mpi_) {
    std::ranges::copy(own, all.begin());
    return;
  }
  const auto size = static_cast<int>(own.size());
  MPI_Allgather(own.data(), size, MPI_BYTE, all.data(), size, MPI_BYTE, MPI_COMM_WORLD);
}

#else

Processes::Processes() {
  if (was_launched()) throw std::runtime_error("built without MPI: use -t, or install Open MPI and rebuild");
}

Processes::~Processes() = default;

void Processes::all_gather(std::span<const std::byte> own, std::span<std::byte> all) const {
  std::ranges::copy(own, all.begin());
}

#endif

void Worker::split(int colour) {
  const std::vector<int> all = all_gather(colour);
  group_ = {.leader = static_cast<int>(std::ranges::find(all, colour) - all.begin()),
            .index = static_cast<int>(std::count(all.begin(), all.begin() + index(), colour)),
            .count = static_cast<int>(std::ranges::count(all, colour))};
}

void Worker::export_setting(const std::string& setting) {
  const std::size_t sign = setting.find('=');
  barrier();
  if (thread_ == 0) setenv(setting.substr(0, sign).c_str(), setting.substr(sign + 1).c_str(), 1);
  barrier();
}

void Worker::exchange(std::span<const std::byte> own, std::span<std::byte> all) {
  if (job_.threads == 1) {
    job_.processes.all_gather(own, all);
    return;
  }
  job_.thread_barrier.arrive_and_wait();  // all threads have read the previous result
  if (thread_ == 0) {
    job_.local.resize(own.size() * static_cast<std::size_t>(job_.threads));
    job_.global.resize(all.size());
  }
  job_.thread_barrier.arrive_and_wait();
  std::ranges::copy(own, job_.local.begin() + thread_ * std::ssize(own));
  job_.thread_barrier.arrive_and_wait();
  if (thread_ == 0) job_.processes.all_gather(job_.local, job_.global);
  job_.thread_barrier.arrive_and_wait();
  std::ranges::copy(job_.global, all.begin());
}

}  // namespace tutti::perf
