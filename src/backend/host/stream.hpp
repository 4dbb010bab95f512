// A host stream: a queue of tasks and the thread that runs them.
#pragma once

#include <tutti/backend.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace tutti::backend {

/// Counts a stream's completed tasks. Events share ownership, because they may outlive the stream.
class CompletionCounter {
 public:
  void increment();
  [[nodiscard]] bool has_reached(std::uint64_t count);
  void await(std::uint64_t count);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t completed_ = 0;
};

/// A point in a stream. A default-constructed point counts as reached.
struct StreamPoint {
  std::shared_ptr<CompletionCounter> counter;
  std::uint64_t count = 0;

  [[nodiscard]] bool reached() const { return !counter || counter->has_reached(count); }
  void await() const {
    if (counter) counter->await(count);
  }
};

class HostStream {
 public:
  HostStream() = default;
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;
  /// Runs all queued tasks before returning.
  ~HostStream();

  static HostStream* from(tuttiStream_t handle) { return reinterpret_cast<HostStream*>(handle); }
  tuttiStream_t handle() { return reinterpret_cast<tuttiStream_t>(this); }

  void push(std::function<void()> task);
  /// The point after all tasks pushed so far.
  StreamPoint end();

  /// Between these two calls, pushed tasks are collected for a graph instead of being run.
  void begin_capture();
  std::vector<std::function<void()>> end_capture();
  /// 0 outside a capture.
  std::uint64_t capture_id();

 private:
  void run_worker();

  std::shared_ptr<CompletionCounter> done_ = std::make_shared<CompletionCounter>();
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<std::function<void()>> tasks_;
  std::uint64_t count_ = 0;
  std::uint64_t capture_ = 0;
  std::vector<std::function<void()>> captured_;
  bool closing_ = false;
  std::thread worker_;  ///< started by the first push
};

/// The point after all tasks queued on `stream`, which may be the NULL stream.
inline StreamPoint end_of(tuttiStream_t stream) {
  return stream == nullptr ? StreamPoint{} : HostStream::from(stream)->end();
}

/// Queues `task`, or runs it at once on the NULL stream.
template <class Task>
void run_in(tuttiStream_t stream, Task task) {
  if (stream == nullptr) {
    task();
  } else {
    HostStream::from(stream)->push(std::move(task));
  }
}

}  // namespace tutti::backend
