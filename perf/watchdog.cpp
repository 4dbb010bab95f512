#include "watchdog.hpp"

#include <fmt/core.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace tutti::perf {

Watchdog::Step::Step(Watchdog& watchdog, Library& library, std::size_t bytes)
    : Step(watchdog, fmt::format("a call of {} bytes in {}", bytes, library.name()), &library) {}

Watchdog::Step::Step(Watchdog& watchdog, std::string description, Library* to_abort)
    : watchdog_(watchdog), description_(std::move(description)), to_abort_(to_abort) {
  const std::scoped_lock lock(watchdog_.mutex_);
  watchdog_.step_ = this;
}

Watchdog::Step::~Step() {
  const std::scoped_lock lock(watchdog_.mutex_);
  watchdog_.step_ = nullptr;
}

Watchdog::Watchdog(std::chrono::seconds limit) : limit_(limit) {
  if (limit.count() != 0) thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Watchdog::watch(const std::stop_token& stop) {
  const auto is_overdue = [this] {
    return step_ != nullptr && std::chrono::steady_clock::now() - step_->start_ > limit_;
  };
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);  // held from the report on, so that the Step cannot end
  while (!stopped.wait_for(lock, stop, std::chrono::milliseconds(250), is_overdue)) {
    if (stop.stop_requested()) return;
  }
  fmt::print(stderr, "{} has not finished within {} s (--watchdog)\n", step_->description_, limit_.count());
  std::fflush(stdout);
  // NCCL's abort ends its kernels, but then waits until the program has destroyed its graphs.
  if (step_->to_abort_ != nullptr) std::thread(&Library::abort, step_->to_abort_).detach();
  std::this_thread::sleep_for(std::chrono::seconds(3));  // also for other ranks, which this exit will end
  std::_Exit(1);
}

}  // namespace tutti::perf
