// The processes and threads of a run, and collectives among them that do not use the library under test.
#pragma once

#include <barrier>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace tutti::perf {

/// The processes that an MPI launcher started. Without a launcher, just this process.
class Processes {
 public:
  Processes();
  Processes(const Processes&) = delete;
  Processes& operator=(const Processes&) = delete;
  ~Processes();

  [[nodiscard]] bool uses_mpi() const { return uses_mpi_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int count() const { return count_; }

  /// `all` has room for every process's `own`.
  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) const;

 private:
  bool uses_mpi_ = false;
  int index_ = 0;
  int count_ = 1;
};

/// Runs `body`, and exits the process if it throws, since other workers would wait for this one for ever. The
/// launcher then kills the other processes.
template <class Body>
auto run_or_exit(const std::string& program, Body body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s: %s\n", program.c_str(), error.what()));
    static_cast<void>(std::fflush(nullptr));
    std::_Exit(1);
  }
}

/// State that the threads of one process share.
struct Job {
  Job(const Processes& all, int threads_each)
      : processes(all), threads(threads_each), thread_barrier(threads_each) {}

  const Processes& processes;
  int threads;
  std::barrier<> thread_barrier;
  std::vector<std::byte> local;
  std::vector<std::byte> global;
};

/// One thread of the job. Thread 0 is the process's main thread.
class Worker {
 public:
  Worker(Job& job, int thread) : job_(job), thread_(thread), group_{0, index(), count()} {}

  [[nodiscard]] int index() const { return job_.processes.index() * job_.threads + thread_; }
  [[nodiscard]] int count() const { return job_.processes.count() * job_.threads; }

  /// The workers that share a communicator: all of them, unless split() was called.
  struct Group {
    int leader;  ///< the first worker
    int index;   ///< of this worker in the group
    int count;
  };
  [[nodiscard]] const Group& group() const { return group_; }

  /// Collective. Workers with the same `colour` form a group. Collectives among workers still span all.
  void split(int colour);

  /// Collective. Returns every worker's `own`, by worker index.
  template <class T>
  std::vector<T> all_gather(const T& own) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all(static_cast<std::size_t>(count()));
    exchange(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }

  void barrier() { all_gather(std::byte{}); }

  /// Collective. Sets NAME=VALUE in each process, while no other worker reads the environment.
  void export_setting(const std::string& setting);

  /// Only the first worker prints.
  void print(const std::string& text) const {
    if (index() != 0) return;
    static_cast<void>(std::fputs(text.c_str(), stdout));
    static_cast<void>(std::fflush(stdout));
  }

 private:
  void exchange(std::span<const std::byte> own, std::span<std::byte> all);

  Job& job_;
  int thread_;
  Group group_;
};

/// For a program with one thread in each process. Returns the exit code that `body(worker)` gives.
template <class Body>
int run_as_one_worker(const std::string& program, Body body) noexcept {
  return run_or_exit(program, [&] {
    const Processes processes;
    Job job(processes, 1);
    Worker worker(job, 0);
    // Exits before `processes` is destroyed, which would wait for the other processes.
    return run_or_exit(program, [&] { return body(worker); });
  });
}

}  // namespace tutti::perf
