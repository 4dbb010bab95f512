#include "ofi/proxy_thread.hpp"

#include <algorithm>

#include "backend/runtime.hpp"
#include "support/affinity.hpp"

namespace tutti::ofi {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kMaxSleep{4};
constexpr milliseconds kSpinTime{1};  ///< how long to keep polling after the last progress
constexpr milliseconds kQuietTime{10};
constexpr milliseconds kCloseTimeout{2000};

}  // namespace

void ProxyThread::start(std::vector<ConnectInfo> connect_infos, const std::set<int>& cpus,
                        bool kernels_progress) {
  relay_.set_peers(std::move(connect_infos));
  thread_ = std::jthread(
      [this, cpus, kernels_progress, device = backend::current_device()](const std::stop_token& stop) {
        backend::set_thread_device(device);  // a provider may copy device memory
        bind_thread(cpus);
        run(stop, kernels_progress);
      });
}

bool ProxyThread::progress_locked() {
  try {
    if (stopped_ || !relay_.progress()) return false;
    callbacks_.connected(relay_.connections());
    return true;
  } catch (...) {
    stopped_ = true;
    callbacks_.fail(Error::current());
    return false;
  }
}

/// Steps until `done()` or `stopped_`. False if there was no progress for `idle_timeout`.
template <class Done>
bool ProxyThread::progress_until(Clock::duration idle_timeout, Done done) {
  for (Clock::time_point last_progress = Clock::now(); !stopped_ && !done();) {
    if (progress_locked()) {
      last_progress = Clock::now();
    } else if (Clock::now() - last_progress > idle_timeout) {
      return false;
    } else {
      std::this_thread::yield();
    }
  }
  return true;
}

void ProxyThread::progress() {
  kernel_progressed_.store(true, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  progress_locked();
}

bool ProxyThread::send_user_buffer(std::byte* outbox, const std::byte* data, bool is_result) {
  const std::scoped_lock lock(mutex_);
  return relay_.user_buffer_io().send_user_buffer(outbox, data, is_result);
}

bool ProxyThread::is_sending_user_buffer() {
  const std::scoped_lock lock(mutex_);
  return relay_.user_buffer_io().is_sending_user_buffer();
}

void ProxyThread::expose_output(std::span<std::byte> output) {
  const std::scoped_lock lock(mutex_);
  relay_.user_buffer_io().expose_output(output);
}

bool ProxyThread::arrived_in_output(const std::byte* inbox) {
  const std::scoped_lock lock(mutex_);
  return relay_.user_buffer_io().arrived_in_output(inbox);
}

void ProxyThread::finish() {
  const std::scoped_lock lock(mutex_);
  // A user buffer that is still held means that the kernel has failed. The caller may reuse the buffer, so
  // the fabric must not touch it again.
  stopped_ = stopped_ || relay_.user_buffer_io().holds_user_buffers();
  progress_until(kSpinTime, [this] { return !relay_.has_pending_sends(); });
}

void ProxyThread::finish_sends_and_close() {
  const std::scoped_lock lock(mutex_);
  if (callbacks_.is_aborted()) {  // libfabric 1.17 crashes if it closes in the middle of a peer's write
    const Clock::time_point start = Clock::now();
    progress_until(kQuietTime, [&] { return Clock::now() - start > 10 * kQuietTime; });
    return;
  }
  if (!progress_until(kFirstContactTimeout,
                      [&] { return callbacks_.is_aborted() || !relay_.has_pending_sends(); })) {
    return callbacks_.fail({ncclRemoteError, "the fabric has not completed this rank's last sends"});
  }
  if (stopped_) return;
  relay_.start_close();
  progress_locked();
  progress_until(kCloseTimeout, [&] { return relay_.is_closed(); });
}

void ProxyThread::wake_up() {
  const std::scoped_lock lock(sleep_mutex_);
  wake_requested_ = true;
  wake_condition_.notify_one();
}

void ProxyThread::sleep_for(const std::stop_token& stop, Clock::duration time) {
  std::unique_lock lock(sleep_mutex_);
  wake_condition_.wait_for(lock, stop, time, [this] { return wake_requested_.load(); });
}

/// A GPU cannot wake a thread, a kernel may start long after its launch, and a graph replay does not notify
/// the host. So the thread polls, and sleeps for an eighth of the time that it has been idle (at most
/// kMaxSleep). A call after a pause is therefore delayed by at most an eighth of the pause.
void ProxyThread::run(const std::stop_token& stop, bool kernels_progress) {
  Clock::time_point last_progress = Clock::now();
  while (!stop.stop_requested()) {
    if (wake_requested_.exchange(false)) last_progress = Clock::now();
    const bool needed = !kernel_progressed_.exchange(false, std::memory_order_relaxed);
    if (const std::unique_lock lock(mutex_, std::try_to_lock); needed && lock && progress_locked()) {
      last_progress = Clock::now();
      continue;
    }
    const Clock::duration idle = Clock::now() - last_progress;
    if (!kernels_progress && idle < kSpinTime) {
      std::this_thread::yield();
    } else {
      sleep_for(stop, needed ? std::min<Clock::duration>(idle / 8, kMaxSleep) : kMaxSleep);
    }
  }
}

}  // namespace tutti::ofi
