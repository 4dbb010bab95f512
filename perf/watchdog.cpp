#include "watchdog.hpp"

#include <fmt/core.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>

namespace tutti::perf {

Watchdog::Step::Step(Watchdog& watchdog, Library& library, std::size_t bytes)
    : watchdog_(watchdog), library_(library), bytes_(bytes) {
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
  fmt::print(stderr, "rank {}: {} has not finished its calls of {} bytes within {} s (--watchdog)\n",
             step_->library_.ranks().front().number, step_->library_.name(), step_->bytes_, limit_.count());
  std::fflush(stdout);
  step_->library_.abort();
  std::this_thread::sleep_for(std::chrono::seconds(2));  // the exit ends other ranks, which must abort first
  std::_Exit(1);
}

}  // namespace tutti::perf
