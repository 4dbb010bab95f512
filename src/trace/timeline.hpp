// One rank's trace file: trace events in JSON, one on a line. docs/tracing.md has the format.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "layout/trace_log.hpp"

namespace tutti::trace {

struct TimelineHeader {
  std::uint64_t communicator = 0;
  std::string name;
  int rank = 0;
  int ranks = 1;
  std::string device;
};

class Timeline {
 public:
  /// Makes the folder if need be.
  Timeline(const std::string& folder, const TimelineHeader& header);

  /// The record's times must have been turned into nanoseconds of the host's clock.
  void add(const TraceRecord& record);
  /// Marks a gap: the records of this many launches were overwritten before they were read.
  void add_gap(std::uint64_t launches);

  /// What has been flushed can be read even if the process is killed.
  void flush();
  void close();

 private:
  void add_slice(std::string_view name, std::uint64_t start, std::uint64_t end,
                 std::string_view arguments = "");

  std::string path_;
  std::ofstream file_;
  int rank_;
  std::string pending_;
  std::uint64_t launches_ = 0;
  std::uint64_t latest_end_ = 0;
};

}  // namespace tutti::trace
