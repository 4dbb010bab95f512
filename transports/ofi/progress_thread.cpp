#include "ofi/progress_thread.hpp"

#include <algorithm>

#include "backend/runtime.hpp"
#include "support/affinity.hpp"

namespace tutti::ofi {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLongestNap{4};
constexpr milliseconds kAwake{1};  ///< after the last sign of life
constexpr milliseconds kQuietTime{10};
constexpr milliseconds kFarewellTime{2000};

}  // namespace

void ProgressThread::start(std::vector<ConnectInfo> connect_infos, const std::set<int>& cpus, bool assisted) {
  relay_.set_peers(std::move(connect_infos));
  thread_ =
      std::jthread([this, cpus, assisted, device = backend::current_device()](const std::stop_token& stop) {
        backend::set_thread_device(device);  // a provider may copy device memory
        bind_thread(cpus);
        serve(stop, assisted);
      });
}

bool ProgressThread::step_locked() {
  try {
    if (stopped_ || !relay_.step()) return false;
    callbacks_.connected(relay_.connections());
    return true;
  } catch (...) {
    stopped_ = true;
    callbacks_.fail(Error::current());
    return false;
  }
}

/// False if nothing has happened for as long as `patience`.
template <class Done>
bool ProgressThread::step_until(Clock::duration patience, Done done) {
  for (Clock::time_point last = Clock::now(); !stopped_ && !done();) {
    if (step_locked()) {
      last = Clock::now();
    } else if (Clock::now() - last > patience) {
      return false;
    } else {
      std::this_thread::yield();
    }
  }
  return true;
}

void ProgressThread::step() {
  kernel_stepped_.store(true, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  step_locked();
}

bool ProgressThread::send_direct(std::byte* outbox, const std::byte* data, bool is_result) {
  const std::scoped_lock lock(mutex_);
  return relay_.direct_io().send_direct(outbox, data, is_result);
}

bool ProgressThread::is_sending_direct() {
  const std::scoped_lock lock(mutex_);
  return relay_.direct_io().is_sending_direct();
}

void ProgressThread::expose_output(std::span<std::byte> output) {
  const std::scoped_lock lock(mutex_);
  relay_.direct_io().expose_output(output);
}

bool ProgressThread::arrived_in_output(const std::byte* inbox) {
  const std::scoped_lock lock(mutex_);
  return relay_.direct_io().arrived_in_output(inbox);
}

void ProgressThread::finish() {
  const std::scoped_lock lock(mutex_);
  // If so the kernel has failed, and its caller may reuse the buffers. The fabric must not touch them again.
  stopped_ = stopped_ || relay_.direct_io().holds_user_buffers();
  step_until(kAwake, [this] { return !relay_.has_pending_sends(); });
}

void ProgressThread::flush_sends() {
  const std::scoped_lock lock(mutex_);
  if (callbacks_.is_aborted()) {  // libfabric 1.17 crashes if it closes in the middle of a peer's write
    const Clock::time_point start = Clock::now();
    step_until(kQuietTime, [&] { return Clock::now() - start > 10 * kQuietTime; });
    return;
  }
  if (!step_until(kConnectionTime, [&] { return callbacks_.is_aborted() || !relay_.has_pending_sends(); })) {
    return callbacks_.fail({ncclRemoteError, "the fabric has not taken the last that this rank sent"});
  }
  if (stopped_) return;
  relay_.start_close();
  step_locked();
  step_until(kFarewellTime, [&] { return relay_.is_closed(); });
}

void ProgressThread::wake_up() {
  const std::scoped_lock lock(bed_);
  roused_ = true;
  alarm_.notify_one();
}

void ProgressThread::nap(const std::stop_token& stop, Clock::duration time) {
  std::unique_lock asleep(bed_);
  alarm_.wait_for(asleep, stop, time, [this] { return roused_.load(); });
}

/// A GPU cannot wake a thread, a kernel may start long after its launch, and a replayed graph tells the host
/// nothing. So the thread naps, for an eighth of the time that it has been idle: a call after a pause is late
/// by at most that share of the pause.
void ProgressThread::serve(const std::stop_token& stop, bool assisted) {
  Clock::time_point last = Clock::now();
  while (!stop.stop_requested()) {
    if (roused_.exchange(false)) last = Clock::now();
    const bool needed = !kernel_stepped_.exchange(false, std::memory_order_relaxed);
    if (const std::unique_lock lock(mutex_, std::try_to_lock); needed && lock && step_locked()) {
      last = Clock::now();
      continue;
    }
    const Clock::duration idle = Clock::now() - last;
    if (!assisted && idle < kAwake) {
      std::this_thread::yield();
    } else {
      nap(stop, needed ? std::min<Clock::duration>(idle / 8, kLongestNap) : kLongestNap);
    }
  }
}

}  // namespace tutti::ofi
