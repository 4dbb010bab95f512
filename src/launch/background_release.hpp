// Keeps launches out of the way of an aborted communicator that another thread is still freeing.
//
// A free waits for the kernels on the GPU, and may block the process's launches meanwhile. If it starts
// between the launches of two ranks in one process, the first rank's kernel waits for the second for ever.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace tutti {

/// Exists for as long as a thread is freeing a communicator.
class BackgroundRelease {
 public:
  BackgroundRelease() {
    deadline = Clock::now() + kMaxWait;
    ++count;
  }
  BackgroundRelease(const BackgroundRelease&) = delete;
  BackgroundRelease& operator=(const BackgroundRelease&) = delete;
  ~BackgroundRelease() { --count; }

  static void wait_for_all() {
    while (count != 0 && Clock::now() < deadline.load())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// The free itself may be waiting for a kernel that needs the launch.
  static constexpr std::chrono::seconds kMaxWait{10};

  static inline std::atomic<int> count;
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): its constructor is constexpr
  static inline std::atomic<Clock::time_point> deadline;
};

}  // namespace tutti
