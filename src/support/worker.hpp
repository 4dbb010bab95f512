// Runs tasks in the background, one at a time and in order. A thread runs only while there are tasks.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace tutti {

/// Thread-safe.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  /// Waits for the task that is running, and drops the others.
  ~Worker() {
    std::unique_lock lock(queue_->mutex);
    queue_->tasks.clear();
    queue_->ended.wait(lock, [this] { return !queue_->running; });
  }

  /// `task` must not throw. If no thread can be started, the caller runs it.
  void post(std::function<void()> task) {
    {
      const std::scoped_lock lock(queue_->mutex);
      queue_->tasks.push_back(std::move(task));
      if (std::exchange(queue_->running, true)) return;
    }
    try {
      std::thread(&Queue::run, queue_).detach();
    } catch (const std::exception&) {
      queue_->run();
    }
  }

  [[nodiscard]] bool is_idle() const {
    const std::scoped_lock lock(queue_->mutex);
    return !queue_->running;
  }

 private:
  struct Queue {
    void run() {
      std::unique_lock lock(mutex);
      while (!tasks.empty()) {
        std::function<void()> task = std::move(tasks.front());
        tasks.pop_front();
        lock.unlock();
        std::exchange(task, nullptr)();
        lock.lock();
      }
      running = false;
      ended.notify_all();
    }

    std::mutex mutex;
    std::condition_variable ended;
    std::list<std::function<void()>> tasks;
    bool running = false;
  };

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace tutti
