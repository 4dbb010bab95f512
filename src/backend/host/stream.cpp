#include "backend/host/stream.hpp"

#include <atomic>
#include <utility>

namespace tutti::backend {

void CompletionCounter::increment() {
  const std::scoped_lock lock(mutex_);
  ++completed_;
  changed_.notify_all();
}

bool CompletionCounter::has_reached(std::uint64_t count) {
  const std::scoped_lock lock(mutex_);
  return completed_ >= count;
}

void CompletionCounter::await(std::uint64_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return completed_ >= count; });
}

HostStream::~HostStream() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  pushed_.notify_one();
  if (worker_.joinable()) worker_.join();
}

void HostStream::push(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (capture_ != 0) return captured_.push_back(std::move(task));
  if (!worker_.joinable()) worker_ = std::thread(&HostStream::run_worker, this);
  tasks_.push_back(std::move(task));
  ++count_;
  pushed_.notify_one();
}

StreamPoint HostStream::end() {
  const std::scoped_lock lock(mutex_);
  return {done_, count_};
}

void HostStream::begin_capture() {
  static std::atomic<std::uint64_t> captures{0};
  const std::scoped_lock lock(mutex_);
  capture_ = ++captures;
}

std::vector<std::function<void()>> HostStream::end_capture() {
  const std::scoped_lock lock(mutex_);
  capture_ = 0;
  return std::exchange(captured_, {});
}

std::uint64_t HostStream::capture_id() {
  const std::scoped_lock lock(mutex_);
  return capture_;
}

void HostStream::run_worker() {
  std::unique_lock lock(mutex_);
  while (true) {
    pushed_.wait(lock, [&] { return closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    done_->increment();
    lock.lock();
  }
}

}  // namespace tutti::backend
