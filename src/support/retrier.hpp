// Repeats a task in the background until it succeeds. It has a thread only meanwhile.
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

  /// The task will run at least once more, unless this is destroyed. For any thread.
  void start() {
    const std::scoped_lock lock(mutex_);
    requested_ = true;
    if (std::exchange(running_, true)) return;
    thread_ = std::jthread([this](const std::stop_token& stop) {
      for (bool done = false; goes_on(done) && !stop.stop_requested(); done = task_())
        std::this_thread::sleep_for(kPause);
    });
  }

 private:
  static constexpr std::chrono::milliseconds kPause{5};

  bool goes_on(bool done) {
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
