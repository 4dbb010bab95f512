// Repeats a task in the background until it succeeds. A thread runs only while the task is pending.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace tutti {

class Retrier {
 public:
  explicit Retrier(std::function<bool()> task) : task_(std::move(task)) {}

  /// Ensures that the task runs at least once more, unless the Retrier is destroyed first. Thread-safe.
  void start() {
    const std::scoped_lock lock(mutex_);
    requested_ = true;
    if (std::exchange(running_, true)) return;
    thread_ = std::jthread([this](const std::stop_token& stop) {
      for (bool done = false; keep_running(done) && !stop.stop_requested(); done = task_())
        std::this_thread::sleep_for(kPause);
    });
  }

 private:
  static constexpr std::chrono::milliseconds kPause{5};

  bool keep_running(bool done) {
    const std::scoped_lock lock(mutex_);
    running_ = std::exchange(requested_, false) || !done;
    return running_;
  }

  std::function<bool()> task_;
  std::mutex mutex_;
  bool requested_ = false;
  bool running_ = false;
  std::jthread thread_;
};

}  // namespace tutti
