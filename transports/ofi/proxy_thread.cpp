#include "ofi/proxy_thread.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "backend/background_release.hpp"
#include "backend/runtime.hpp"
#include "support/affinity.hpp"

namespace tutti::ofi {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kShortSleep{4};
constexpr milliseconds kMaxSleep{64};
constexpr milliseconds kSpinTime{1};        ///< how long to keep polling after the last progress
constexpr milliseconds kDrainIdleTime{10};  ///< drain() ends once nothing has arrived for this long
constexpr milliseconds kCheckPeriod{100};

/// A relay that has had no work for kActiveTime is polled only after a sleep and every kIdlePeriod passes.
constexpr milliseconds kActiveTime{100};
constexpr std::uint32_t kIdlePeriod = 64;

/// Enough for a communicator whose FIFOs are all full. Beyond 512 ranks a peer has 2 FIFOs of one channel.
std::size_t cq_size_for(int ranks) { return std::size_t{32} * std::max(ranks, 512); }

/// An eighth of the idle time up to kShortSleep, and then 1/128 of it.
Clock::duration sleep_time(Clock::duration idle) {
  return std::clamp<Clock::duration>(idle / 128, std::min<Clock::duration>(idle / 8, kShortSleep), kMaxSleep);
}

}  // namespace

ProxyThread::Reference ProxyThread::get_or_create(const Request& request) {
  // A forked child has none of its parent's threads.
  using Key = std::tuple<pid_t, std::string, int, int, std::uint32_t>;
  // Never destroyed: an init may still run at exit.
  static auto& mutex = *new std::mutex;
  static auto& threads = *new std::map<Key, std::weak_ptr<ProxyThread>>;

  const Key key{getpid(), request.provider.identity(), backend::current_device(), request.index_on_device,
                request.index};
  const std::scoped_lock lock(mutex);
  std::shared_ptr<ProxyThread> thread = threads[key].lock();
  if (!thread || thread->retired_ || thread->cq_size_ < cq_size_for(request.ranks) ||
      thread->next_id_ + request.ranks > ProxyRequest::kMaxPeers) {
    threads[key] = thread = std::make_shared<ProxyThread>(request);
  }
  return {thread, std::exchange(thread->next_id_, thread->next_id_ + request.ranks)};
}

ProxyThread::ProxyThread(const Request& request)
    : post_queue_(endpoints_, std::bind_front(&ProxyThread::on_arrival, this)),
      endpoints_(request.provider, cq_size_for(request.ranks)),
      cq_size_(cq_size_for(request.ranks)),
      thread_([this, cpus = request.cpus, kernels_progress = request.kernels_progress,
               device = backend::current_device()](const std::stop_token& stop) {
        backend::set_thread_device(device);  // a provider may copy device memory
        bind_thread(cpus);
        run(stop, kernels_progress);
      }) {}

/// In libfabric 1.17, rxm over TCP crashes if it closes in the middle of a peer's write.
ProxyThread::~ProxyThread() {
  thread_ = {};
  if (!members_.empty()) drain();
  for (const Member& member : std::views::values(members_)) retained_.push_back(member.connections->memory());
}

// ---- Members ----

ProxyThread::Member& ProxyThread::add(NetStaging& staging, Connections::Options options) {
  if (failure_) throw Error(*failure_);
  auto connections = std::make_unique<Connections>(endpoints_, post_queue_, staging, options);
  return members_[options.first_id] = {std::move(connections)};
}

void ProxyThread::remove(Member& member) {
  member.relay = nullptr;
  member.removed = true;
  member.connections->detach();
  member.connections->start_close();
  if (member.connections->is_closed_cleanly()) members_.erase(member.connections->connect_info().first_id);
}

void ProxyThread::check_members() {
  for (auto entry = members_.begin(); entry != members_.end();) {
    Connections& connections = *entry->second.connections;
    connections.check_timeouts(now_);
    if (!entry->second.removed || !(connections.is_closed() || connections.has_close_timed_out(now_))) {
      ++entry;
      continue;
    }
    NetStaging::Memory memory = connections.memory();
    const bool confirmed = connections.is_closed_cleanly();
    entry = members_.erase(entry);
    // Freeing device memory waits for kernels, which may need this thread.
    if (memory.device) background_release::start(std::move(memory.device), backend::current_device());
    if (!confirmed) retained_.push_back(std::move(memory));
  }

  // A peer's write that has begun needs only the addresses. One from here, by any thread, needs the contents.
  if (post_queue_.has_cancelled()) return;
  for (NetStaging::Memory& memory : retained_) {
    if (memory.bytes != 0 && memory.host.use_count() == 1)
      madvise(memory.host.get(), std::exchange(memory.bytes, 0), MADV_DONTNEED);
  }
}

void ProxyThread::stop(const Error& error) {
  failure_ = error;
  retired_ = true;
  for (const Member& member : std::views::values(members_)) member.connections->fail(error);
}

// ---- Progress ----

bool ProxyThread::progress() {
  if (failure_) return false;
  try {
    now_ = Clock::now();
    const bool polls_idle = passes_++ % kIdlePeriod == 0;
    bool had_requests = false;
    for (Member& member : std::views::values(members_)) {
      if (member.relay == nullptr || (!polls_idle && now_ - member.last_active > kActiveTime)) continue;
      if (!member.relay->progress()) continue;
      member.last_active = now_;
      had_requests = true;
    }
    const bool progressed = post_queue_.progress() || had_requests;
    // In libfabric 1.17, verbs never replaces a connection that has failed.
    if (post_queue_.has_failed() && !retired_ && endpoints_.provider().is_rdma()) retired_ = true;
    if (now_ >= next_check_) {
      next_check_ = now_ + kCheckPeriod;
      endpoints_.check_events();
      check_members();
    }
    return progressed;
  } catch (...) {
    stop(Error::current());
    return false;
  }
}

void ProxyThread::on_arrival(std::uint32_t cq_data) {
  ProxyRequest request = ProxyRequest::unpack(cq_data);
  const auto next = members_.upper_bound(request.peer);
  if (next == members_.begin()) return;
  auto& [first_id, member] = *std::prev(next);
  request.peer -= first_id;
  member.last_active = now_;
  member.connections->on_arrival(request);
}

void ProxyThread::progress_for(Member& member) {
  kernel_progressed_.store(true, std::memory_order_relaxed);
  member.last_active = now_;
  progress();
}

void ProxyThread::post_requests_of(Member& member) {
  if (failure_) return;
  try {
    member.relay->progress();
    post_queue_.post_waiting();
  } catch (...) {
    stop(Error::current());
  }
}

bool ProxyThread::progress_until(std::unique_lock<std::mutex>& lock, Clock::time_point deadline,
                                 const std::function<bool()>& done) {
  for (Clock::time_point last_progress = Clock::now(); !done();) {
    if (failure_ || Clock::now() > deadline) return false;
    kernel_progressed_.store(true, std::memory_order_relaxed);
    if (progress()) {
      last_progress = now_;
      continue;
    }
    const Clock::duration idle = now_ - last_progress;
    lock.unlock();
    if (idle < kSpinTime) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(sleep_time(idle));
    }
    lock.lock();
  }
  return true;
}

void ProxyThread::drain() {
  const Clock::time_point start = Clock::now();
  for (Clock::time_point last_progress = start; !failure_;) {
    if (progress()) last_progress = now_;
    if (now_ - last_progress > kDrainIdleTime || now_ - start > 10 * kDrainIdleTime) return;
    std::this_thread::yield();
  }
}

// ---- The thread ----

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
/// the host. So the thread polls, and sleeps for longer the longer it has been idle. A call after a pause is
/// delayed by at most sleep_time() of the pause.
void ProxyThread::run(const std::stop_token& stop, bool kernels_progress) {
  Clock::time_point last_progress = Clock::now();
  bool slept = false;
  while (!stop.stop_requested()) {
    if (wake_requested_.exchange(false)) last_progress = Clock::now();
    const bool needed = !kernel_progressed_.exchange(false, std::memory_order_relaxed);
    if (!needed) last_progress = Clock::now();
    if (const std::unique_lock lock(mutex_, std::try_to_lock); needed && lock) {
      if (std::exchange(slept, false)) passes_ = 0;
      if (progress()) {
        last_progress = now_;
        continue;
      }
    }
    const Clock::duration idle = Clock::now() - last_progress;
    if (!kernels_progress && idle < kSpinTime) {
      std::this_thread::yield();
    } else {
      sleep_for(stop, needed ? sleep_time(idle) : kShortSleep);
      slept = true;
    }
  }
}

}  // namespace tutti::ofi
