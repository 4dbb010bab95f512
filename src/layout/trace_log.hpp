// The trace data that kernels write (device/tracing.hpp) and the host reads (trace/recorder.hpp).
#pragma once

#include <array>
#include <cstdint>

#include "layout/staging.hpp"

namespace tutti {

/// The host's description of a launch. The kernel copies it to the log, so graph replays are described too.
struct TraceTag {
  enum class Type : std::uint8_t { kCollective, kFusion, kTransfers, kSignal, kWait };

  std::uint64_t signature = 0;  ///< of the launch's first collective
  std::uint64_t bytes = 0;
  std::uint64_t queued = 0;  ///< the host's clock in nanoseconds; 0 in a graph
  std::uint32_t calls = 1;
  Type type = Type::kCollective;
  std::uint8_t variant = 0;
};

/// One launch. Times are ticks of the device's clock.
struct TraceRecord {
  TraceTag tag;
  std::uint64_t start;
  std::uint64_t end;
  std::uint64_t waited;              ///< time spent waiting for peers, by the block that waited longest
  std::uint64_t collectives_before;  ///< for a collective: how many were completed before this launch
  std::uint64_t zero_copy;           ///< 1 if zero copy did the work
};

/// A ring buffer in host-visible memory. Kernels overwrite old records and never wait for the reader.
struct TraceLog {
  static constexpr std::uint64_t kCapacity = 1 << 16;

  std::uint64_t clock;  ///< the device's clock, sampled when the host asks
  std::uint64_t written;
  std::array<TraceRecord, kCapacity> records;
};

/// In device memory: accumulates over the blocks of the running kernel. The last block resets it.
struct TraceTotals {
  std::uint64_t inverted_start;  ///< ~start, so that an atomic maximum finds the earliest
  std::uint64_t waited;
  std::uint64_t zero_copy;
  std::uint64_t finished_blocks;
  std::array<std::uint64_t, kMaxChannels> waited_by_block;
  std::uint64_t written;  ///< mirrors TraceLog::written, which is slow to read; never reset
};

struct Trace {
  TraceTotals* totals = nullptr;  ///< null when tracing is off
  TraceLog* log = nullptr;
  TraceTag tag;
};

}  // namespace tutti
