// A thread that copies the trace records of a rank's kernels to the rank's Timeline.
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

  /// The DeviceComm::trace of a launch that is being made or captured now.
  [[nodiscard]] Trace trace(TraceTag tag, bool captured) const;

 private:
  /// The same instant on the device clock and on the host clock.
  struct ClockSync {
    std::uint64_t ticks = 0;
    std::uint64_t nanoseconds = 0;
  };

  static void stop_all();
  void stop();
  void run(const std::stop_token& stop);
  void sync_clocks(std::chrono::microseconds timeout);
  [[nodiscard]] std::uint64_t host_time(std::uint64_t ticks) const;
  void read_log();

  Timeline timeline_;
  Trace memory_;
  int device_;
  double nanoseconds_per_tick_;
  backend::OwnedStream stream_ = backend::create_stream();
  ClockSync sync_;
  bool timestamp_pending_ = false;  ///< a requested device timestamp did not arrive in time
  std::uint64_t read_ = 0;
  std::jthread thread_;
};

}  // namespace tutti::trace
