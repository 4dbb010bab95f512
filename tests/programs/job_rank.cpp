// One rank of a job that a script launches, on the host back end. Unique ids travel through files.
//
//   job_rank FOLDER RANK RANKS STEP...
//
//   init, scalable  Makes a communicator of all ranks, from one unique id or from one of each rank.
//   split           Makes a communicator of the latest one's ranks in reverse order.
//   shrink          Makes one without the latest one's rank 0, which skips to its end.
//   grow=N          Makes one of N ranks. A rank that has no communicator yet joins it as RANK.
//   sum=N           Checks an all-reduce of N integers on the latest communicator.
//   wait=NAME       Writes FOLDER/NAME.RANK, and waits until the named pipe FOLDER/NAME has a writer.
//
// It prints the seconds that each step took, and destroys its communicators at the end.

#include <fmt/core.h>
#include <rccl/rccl.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "harness/platform.hpp"

namespace {

using Clock = std::chrono::steady_clock;

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetLastError(nullptr));
}

void wait_for(const std::filesystem::path& file) {
  for (const auto deadline = Clock::now() + std::chrono::minutes(3); !exists(file);) {
    if (Clock::now() > deadline) throw std::runtime_error("there is no " + file.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

class Job {
 public:
  Job(std::filesystem::path folder, int rank, int ranks)
      : folder_(std::move(folder)), rank_(rank), ranks_(ranks) {}

  /// False if this rank has left the job.
  bool run(const std::string& step) {
    const std::string value = step.substr(step.find('=') + 1);
    ncclComm_t made = nullptr;
    if (step == "init") {
      check(ncclCommInitRank(&made, ranks_, share_id(0), rank_));
    } else if (step == "scalable") {
      std::vector<ncclUniqueId> ids;
      for (int maker = 0; maker < ranks_; ++maker) ids.push_back(share_id(maker));
      check(ncclCommInitRankScalable(&made, ranks_, rank_, ranks_, ids.data(), nullptr));
    } else if (step == "split") {
      check(ncclCommSplit(comms_.back(), 0, -latest(ncclCommUserRank), &made, nullptr));
    } else if (step == "shrink") {
      int excluded = 0;
      if (latest(ncclCommUserRank) == excluded) return false;
      check(ncclCommShrink(comms_.back(), &excluded, 1, &made, nullptr, NCCL_SHRINK_DEFAULT));
    } else if (step.starts_with("grow=")) {
      made = grow(std::stoi(value));
    } else if (step.starts_with("sum=")) {
      sum(std::stoi(value));
    } else if (step.starts_with("wait=")) {
      std::ofstream(folder_ / fmt::format("{}.{}", value, rank_)).flush();
      const std::ifstream pipe(folder_ / value);
    } else {
      throw std::runtime_error("there is no step " + step);
    }
    if (made != nullptr) comms_.push_back(made);
    return true;
  }

  void destroy() {
    for (ncclComm_t comm : comms_) check(ncclCommDestroy(comm));
  }

 private:
  int latest(ncclResult_t (*query)(ncclComm_t, int*)) const {
    int answer = 0;
    check(query(comms_.back(), &answer));
    return answer;
  }

  /// The id that rank `maker` makes: with ncclCommGetUniqueId if `grows`.
  ncclUniqueId share_id(int maker, bool grows = false) {
    const std::filesystem::path file = folder_ / (grows ? "id.grow" : fmt::format("id.{}", ids_++));
    ncclUniqueId id{};
    if (rank_ == maker) {
      check(grows ? ncclCommGetUniqueId(comms_.back(), &id) : ncclGetUniqueId(&id));
      std::ofstream(file.string() + ".part").write(id.internal, sizeof id);
      std::filesystem::rename(file.string() + ".part", file);
    }
    wait_for(file);
    std::ifstream(file).read(id.internal, sizeof id);
    return id;
  }

  ncclComm_t grow(int ranks) {
    const ncclUniqueId id = share_id(0, true);
    const bool member = !comms_.empty();
    ncclComm_t made = nullptr;
    check(ncclCommGrow(member ? comms_.back() : nullptr, ranks, &id, member ? -1 : rank_, &made, nullptr));
    return made;
  }

  void sum(int count) const {
    const int ranks = latest(ncclCommCount);
    std::vector data(count, latest(ncclCommUserRank));
    for (int i = 0; i < count; ++i) data[i] += i % 1009;
    check(ncclAllReduce(data.data(), data.data(), data.size(), ncclInt, ncclSum, comms_.back(), nullptr));
    tutti::harness::synchronize(nullptr);
    for (int i = 0; i < count; ++i) {
      if (data[i] != ranks * (i % 1009) + ranks * (ranks - 1) / 2)
        throw std::runtime_error(fmt::format("element {} of the sum is {}", i, data[i]));
    }
  }

  std::filesystem::path folder_;
  int rank_;
  int ranks_;
  int ids_ = 0;
  std::vector<ncclComm_t> comms_;
};

}  // namespace

int main(int argc, char** argv) {
  const std::span words(argv, static_cast<std::size_t>(argc));
  try {
    if (words.size() < 4) throw std::runtime_error("usage: job_rank FOLDER RANK RANKS STEP...");
    Job job(words[1], std::stoi(words[2]), std::stoi(words[3]));
    auto print_time = [start = Clock::now()](const char* step) mutable {
      fmt::print("{} {:.3f}\n", step, std::chrono::duration<double>(Clock::now() - start).count());
      start = Clock::now();
    };
    for (const char* step : words.subspan(4)) {
      if (!job.run(step)) break;
      print_time(step);
    }
    job.destroy();
    print_time("destroy");
  } catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
  }
}
