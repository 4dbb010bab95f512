// For tests in which ranks fail.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "support/test_comm.hpp"

namespace tutti::test {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Whether `condition` comes true within 20 s.
template <class Condition>
bool eventually(Condition condition) {
  for (const Stopwatch waited; waited.seconds() < 20;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

/// The entries of a folder such as /proc/self/fd.
inline std::ptrdiff_t count_entries(const char* folder) {
  return std::ranges::distance(std::filesystem::directory_iterator(folder));
}

/// The number in the environment variable `name`, or `usual` if it is not set.
inline std::uint64_t env_or(const char* name, std::uint64_t usual) {
  const char* given = std::getenv(name);
  return given != nullptr ? std::stoull(given) : usual;
}

/// Polls ncclCommGetAsyncError for a failure. Returns ncclSuccess if none comes within 20 s.
inline ncclResult_t await_failure(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  eventually([&] { return ncclCommGetAsyncError(comm, &state) != ncclSuccess || state != ncclSuccess; });
  return state;
}

/// The error of a call, whether the call returned it or it came later.
inline ncclResult_t final_result(const TestComm& world, int rank, ncclResult_t returned) {
  const ncclResult_t later = world.outcome(rank);
  return returned != ncclSuccess ? returned : later;
}

inline TestComm world_with(const char* setting, const char* value, int ranks) {
  const ScopedSetting scoped(setting, value);
  return TestComm(ranks);
}

/// For tests that kill a process. They are skipped under MPS, where a kill may end the other clients too.
class KillingTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (harness::kOnGpu && std::getenv("CUDA_MPS_PIPE_DIRECTORY") != nullptr) GTEST_SKIP() << "not under MPS";
  }
};

/// A rank in another process: programs/test_rank.cpp.
class RankProcess {
 public:
  RankProcess(const ncclUniqueId& id, int rank, int ranks, std::vector<std::string> words) {
    const auto program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("test_rank");
    words.insert(words.begin(), {program, std::to_string(rank), std::to_string(ranks)});
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);

    EXPECT_EQ(pipe2(pipe_.data(), O_CLOEXEC), 0);
    EXPECT_EQ(write(pipe_[1], &id, sizeof id), sizeof id);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pipe_[0], STDIN_FILENO);
    EXPECT_EQ(posix_spawn(&process_, arguments[0], &actions, nullptr, arguments.data(), environ), 0);
    posix_spawn_file_actions_destroy(&actions);
  }
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess() {
    signal(SIGKILL);
    await();
    for (const int end : pipe_) close(end);
  }

  [[nodiscard]] pid_t process() const { return process_; }

  void signal(int number) const {
    if (process_ > 0) kill(process_, number);
  }
  /// Ends the process's "wait" step.
  void release() { close(std::exchange(pipe_[1], -1)); }
  /// Waits for the process. Returns its exit code, or -1 if a signal ended it.
  int await() {
    int status = 0;
    const bool ended = process_ > 0 && waitpid(std::exchange(process_, 0), &status, 0) > 0;
    return ended && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

 private:
  std::array<int, 2> pipe_{-1, -1};
  pid_t process_ = 0;
};

/// Joins as all ranks but `absent`, whose place in the result is NULL.
inline std::vector<ncclComm_t> join_without(const ncclUniqueId& id, int absent, int ranks) {
  std::vector<ncclComm_t> comms(static_cast<std::size_t>(ranks));
  in_parallel(ranks, [&](int rank) {
    if (rank == absent) return;
    EXPECT_OK(ncclCommInitRank(&comms[rank], ranks, id, rank));
  });
  return comms;
}

}  // namespace tutti::test
