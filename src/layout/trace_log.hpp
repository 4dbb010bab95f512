// What kernels write for a trace (device/tracing.hpp), and the host reads (trace/recorder.hpp).
#pragma once

#include <array>
#include <cstdint>

#include "layout/staging.hpp"

namespace tutti {

/// What the host says of a launch. The kernel hands it back, so that a graph's replays describe themselves.
struct TraceTag {
  enum class Type : std::uint8_t { kCollective, kFusion, kTransfers, kSignal, kWait };

  std::uint64_t signature = 0;  ///< of its first collective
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
  std::uint64_t waited;              ///< for peers, by the block that waited longest
  std::uint64_t collectives_before;  ///< if it is one
  std::uint64_t unstaged;            ///< 1 if zero copy did the work
};

/// A ring in host-visible memory. Kernels never wait for its reader.
struct TraceLog {
  static constexpr std::uint64_t kCapacity = 1 << 16;

  std::uint64_t clock;  ///< a reading, when the host has asked for one
  std::uint64_t written;
  std::array<TraceRecord, kCapacity> records;
};

/// In device memory: what the blocks of the running kernel have found so far. The last block resets it.
struct TraceTotals {
  std::uint64_t inverted_start;  ///< so that the earliest is the largest
  std::uint64_t waited;
  std::uint64_t unstaged;
  std::uint64_t finished_blocks;
  std::array<std::uint64_t, kMaxChannels> waited_by_block;
  std::uint64_t written;  ///< the log's, which is slow to read; never reset
};

struct Trace {
  TraceTotals* totals = nullptr;  ///< null when tracing is off
  TraceLog* log = nullptr;
  TraceTag tag;
};

}  // namespace tutti
