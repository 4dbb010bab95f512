#include "trace/recorder.hpp"

#include <atomic>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>

#include "support/atomics.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/process.hpp"

namespace tutti::trace {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::uint64_t host_now() {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(Clock::now().time_since_epoch()).count());
}

/// The running recorders, each with its process. Never destroyed: stop_all() needs the table at exit.
struct Running {
  static Running& instance() {
    static auto* running = new Running;
    return *running;
  }

  std::mutex mutex;
  std::map<Recorder*, std::uint64_t> recorders;
};

}  // namespace

Recorder::Recorder(Timeline timeline, Trace memory, int device, std::uint64_t ticks_per_second)
    : timeline_(std::move(timeline)),
      memory_(memory),
      device_(device),
      nanoseconds_per_tick_(1e9 / static_cast<double>(ticks_per_second)) {
  sync_clocks(10s);
  if (sync_.nanoseconds == 0) fail(ncclSystemError, "the device has been too busy to tell the time");
  // Many programs never destroy their communicators. The GPU runtime registered its exit handlers earlier, so
  // stop_all() runs before the runtime shuts down.
  [[maybe_unused]] static const int registered = std::atexit(stop_all);
  Running& running = Running::instance();
  const std::scoped_lock lock(running.mutex);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  running.recorders.emplace(this, process_identity());
}

Recorder::~Recorder() {
  Running& running = Running::instance();
  const std::scoped_lock lock(running.mutex);
  running.recorders.erase(this);
  stop();
}

void Recorder::stop_all() {
  Running& running = Running::instance();
  const std::scoped_lock lock(running.mutex);
  for (const auto& [recorder, process] : running.recorders) {
    if (process == process_identity()) recorder->stop();  // a forked child has none of the threads
  }
}

void Recorder::stop() { thread_ = {}; }

Trace Recorder::trace(TraceTag tag, bool captured) const {
  tag.queued = captured ? 0 : host_now();
  return {memory_.totals, memory_.log, tag};
}

void Recorder::run(const std::stop_token& stop) {
  try {
    backend::set_thread_device(device_);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    for (int iteration = 1; !timer.wait_for(lock, stop, 10ms, [&] { return stop.stop_requested(); });
         ++iteration) {
      read_log();
      if (iteration % 50 == 0) sync_clocks(1ms);  // the clocks drift by microseconds per second
    }
    read_log();
    timeline_.close();
  } catch (const std::exception& error) {
    warn_once(fmt::format("a trace ends early: {}", error.what()));
  }
}

/// The host always sees a device timestamp late, so of three attempts keep the one with the least delay.
void Recorder::sync_clocks(std::chrono::microseconds timeout) {
  std::uint64_t& reading = memory_.log->clock;
  if (timestamp_pending_ && load_acquire(reading) == 0) return;
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::atomic_ref(reading).store(0);
    backend::record_timestamp(&reading, stream_.get());
    const Clock::time_point deadline = Clock::now() + timeout;
    while (load_acquire(reading) == 0 && Clock::now() < deadline) {
    }
    const ClockSync seen{load_acquire(reading), host_now()};
    timestamp_pending_ = seen.ticks == 0;
    if (timestamp_pending_) return;
    if (attempt == 0 || seen.nanoseconds < host_time(seen.ticks)) sync_ = seen;
  }
}

std::uint64_t Recorder::host_time(std::uint64_t ticks) const {
  const auto since = static_cast<double>(static_cast<std::int64_t>(ticks - sync_.ticks));
  return sync_.nanoseconds + static_cast<std::uint64_t>(std::llround(since * nanoseconds_per_tick_));
}

void Recorder::read_log() {
  TraceLog& log = *memory_.log;
  const std::uint64_t written = load_acquire(log.written);  // pairs with the release in tracing::finish()
  // Drop a record if kernels are within half the ring buffer of overwriting it.
  const auto is_safe = [&] { return load_acquire(log.written) - read_ <= TraceLog::kCapacity / 2; };
  std::uint64_t lost = 0;
  for (; read_ < written; ++read_) {
    const bool was_safe = is_safe();
    TraceRecord record = was_safe ? log.records.at(read_ % TraceLog::kCapacity) : TraceRecord{};
    if (!was_safe || !is_safe()) {
      ++lost;
      continue;
    }
    if (lost != 0) timeline_.add_gap(std::exchange(lost, 0));
    record.start = host_time(record.start);
    record.end = host_time(record.end);
    record.waited = static_cast<std::uint64_t>(static_cast<double>(record.waited) * nanoseconds_per_tick_);
    timeline_.add(record);
  }
  if (lost != 0) timeline_.add_gap(lost);
  timeline_.flush();
}

}  // namespace tutti::trace
