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

/// How many of a stream's tasks are done. Events share it, since they may outlive the stream.
class Milestones {
 public:
  void pass_one();
  [[nodiscard]] bool passed(std::uint64_t count);
  void await(std::uint64_t count);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t passed_ = 0;
};

/// A point in a stream. The default one has been reached.
struct Milestone {
  std::shared_ptr<Milestones> of;
  std::uint64_t count = 0;

  [[nodiscard]] bool reached() const { return !of || of->passed(count); }
  void await() const {
    if (of) of->await(count);
  }
};

class HostStream {
 public:
  HostStream() = default;
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;
  /// Runs what is queued first.
  ~HostStream();

  static HostStream* from(tuttiStream_t handle) { return reinterpret_cast<HostStream*>(handle); }
  tuttiStream_t handle() { return reinterpret_cast<tuttiStream_t>(this); }

  void push(std::function<void()> task);
  /// The point after all that has been pushed.
  Milestone end();

  /// In between, what is pushed does not run, but is kept for a graph.
  void begin_capture();
  std::vector<std::function<void()>> end_capture();
  /// 0 outside a capture.
  std::uint64_t capture_id();

 private:
  void serve();

  std::shared_ptr<Milestones> done_ = std::make_shared<Milestones>();
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<std::function<void()>> tasks_;
  std::uint64_t count_ = 0;
  std::uint64_t capture_ = 0;
  std::vector<std::function<void()>> captured_;
  bool closing_ = false;
  std::thread worker_;  ///< started by the first push
};

/// The end of a stream, which may be the NULL one.
inline Milestone end_of(tuttiStream_t stream) {
  return stream == nullptr ? Milestone{} : HostStream::from(stream)->end();
}

/// Queues `task`, or runs it now if the stream is the NULL one.
template <class Task>
void run_in(tuttiStream_t stream, Task task) {
  if (stream == nullptr) {
    task();
  } else {
    HostStream::from(stream)->push(std::move(task));
  }
}

}  // namespace tutti::backend
