#include "doctor/isolation.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>

#include "doctor/report.hpp"
#include "support/error.hpp"

namespace tutti::doctor {
namespace {

using Clock = std::chrono::steady_clock;

[[noreturn]] void run_child(const std::function<nlohmann::json()>& work, int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  nlohmann::json answer;
  try {
    answer["result"] = work();
  } catch (const std::exception& error) {
    answer = {{"error", error.what()}};
  }
  dprintf(pipe, "%s\n", to_text(answer).c_str());
  _exit(0);
}

}  // namespace

Child::Child(const std::function<nlohmann::json()>& work) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail_system("open a pipe");
  process_ = fork();
  if (process_ < 0) fail_system("start a process");
  if (process_ == 0) run_child(work, ends[1]);
  close(ends[1]);
  pipe_ = ends[0];
}

Child::~Child() {
  reap();
  close(pipe_);
}

int Child::reap() {
  int status = 0;
  if (process_ == 0) return status;
  kill(process_, SIGKILL);
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  while (waitpid(process_, &status, WNOHANG) == 0 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  process_ = 0;
  return status;
}

nlohmann::json Child::result(std::chrono::duration<double> timeout) {
  const auto deadline = Clock::now() + timeout;
  std::string text;
  while (!text.ends_with('\n')) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0)
      fail(ncclTimeout, "it hangs, or needs more --seconds: there was no end after {:.1f} s",
           timeout.count());
    pollfd watched{.fd = pipe_, .events = POLLIN, .revents = 0};
    if (poll(&watched, 1, static_cast<int>(left.count())) <= 0) continue;
    std::array<char, 4096> part{};
    const ssize_t size = read(pipe_, part.data(), part.size());
    if (size <= 0) {
      const int status = reap();
      fail(ncclSystemError, "it crashed: {}",
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
    }
    text.append(part.data(), static_cast<std::size_t>(size));
  }
  nlohmann::json answer = nlohmann::json::parse(text);
  if (answer.contains("error")) throw std::runtime_error(answer["error"].get<std::string>());
  return answer["result"];
}

}  // namespace tutti::doctor
