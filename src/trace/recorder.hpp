// Carries what a rank's kernels record to its timeline, on a thread of its own.
#pragma once

#include <chrono>
#include <cstdint>
#include <thread>

#include "backend/runtime.hpp"
#include "layout/trace_log.hpp"
#include "trace/timeline.hpp"

namespace tutti::trace {

class Recorder {
 public:
  /// Expects the device to be current. `memory` must be zeroed, and outlive the recorder.
  Recorder(Timeline timeline, Trace memory, int device, std::uint64_t ticks_per_second);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// For the endpoint of a launch that is being made now, or captured.
  [[nodiscard]] Trace trace(TraceTag tag, bool captured) const;

 private:
  /// One moment by both clocks.
  struct Match {
    std::uint64_t ticks = 0;
    std::uint64_t nanoseconds = 0;
  };

  static void stop_all();
  void stop();
  void serve(const std::stop_token& stop);
  void match_clocks(std::chrono::microseconds patience);
  [[nodiscard]] std::uint64_t host_time(std::uint64_t ticks) const;
  void read_log();

  Timeline timeline_;
  Trace memory_;
  int device_;
  double tick_;  ///< in nanoseconds
  backend::OwnedStream stream_ = backend::create_stream();
  Match match_;
  bool asked_ = false;  ///< for a reading of the device's clock, which has not come in time
  std::uint64_t read_ = 0;
  std::jthread thread_;
};

}  // namespace tutti::trace
