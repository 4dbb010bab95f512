// Endpoints that a process's communicators share, and the thread that drives them while no CPU kernel does.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "ofi/connections.hpp"
#include "ofi/relay.hpp"

namespace tutti::ofi {

class ProxyThread {
 public:
  /// Ranks with the same provider, NIC, device, `index_on_device` and `index` share a thread.
  struct Request {
    const Provider& provider;
    int ranks = 0;  ///< of the communicator
    /// Counts the communicator's lower ranks in this process and on this device, which have other threads.
    int index_on_device = 0;
    std::uint32_t index = 0;  ///< among the rank's threads
    std::set<int> cpus{};
    bool kernels_progress = false;  ///< kernels call progress_for() while they run
  };

  /// A communicator's counted reference to its thread.
  struct Reference {
    std::shared_ptr<ProxyThread> thread;
    int first_id = 0;  ///< see ConnectInfo
  };

  /// One communicator. It stays after remove() until its peers have closed.
  struct Member {
    std::unique_ptr<Connections> connections;
    Relay* relay = nullptr;  ///< null if it is not to be driven
    bool removed = false;
    Clock::time_point last_active{};
  };

  /// Expects the device to be current. The endpoints close when the last Reference ends.
  static Reference get_or_create(const Request& request);

  explicit ProxyThread(const Request& request);
  ProxyThread(const ProxyThread&) = delete;
  ProxyThread& operator=(const ProxyThread&) = delete;
  ~ProxyThread();

  /// Wakes the thread, because a kernel is about to run.
  void wake_up();

  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  // All that follows needs the lock, and so do the objects that it returns.

  [[nodiscard]] Endpoints& endpoints() { return endpoints_; }
  [[nodiscard]] PostQueue& post_queue() { return post_queue_; }

  Member& add(NetStaging& staging, Connections::Options options);
  void remove(Member& member);

  /// One pass over the relays and the endpoints, by a kernel of `member`.
  void progress_for(Member& member);
  /// Posts what the kernel of `member` has requested. Unlike a pass it does not poll, which takes a system
  /// call.
  void post_requests_of(Member& member);
  /// Makes progress until `done()`, and unlocks in between. False at `deadline`, or after a failure().
  bool progress_until(std::unique_lock<std::mutex>& lock, Clock::time_point deadline,
                      const std::function<bool()>& done);
  /// Makes progress until nothing more arrives, for a limited time.
  void drain();

  /// Fails every member. The endpoints are never polled again, and later communicators open new ones.
  void stop(const Error& error);
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  std::optional<FabricSpeed> measured_speed;  ///< by the first link test

 private:
  bool progress();
  void on_arrival(std::uint32_t cq_data);
  void check_members();
  void run(const std::stop_token& stop, bool kernels_progress);
  void sleep_for(const std::stop_token& stop, Clock::duration time);

  std::mutex mutex_;
  // Members are destroyed in reverse order, and the endpoints may use the first two until they close.
  std::vector<NetStaging::Memory> retained_;  ///< of members whose close a peer has not confirmed
  PostQueue post_queue_;
  Endpoints endpoints_;
  std::map<int, Member> members_;  ///< by first id
  std::optional<Error> failure_;
  std::uint32_t passes_ = 0;
  Clock::time_point now_ = Clock::now();  ///< at the latest pass
  Clock::time_point next_check_ = now_;

  std::size_t cq_size_;
  int next_id_ = 1;  ///< ids are never reused, and 0 is for writes that belong to no communicator
  std::atomic<bool> retired_{false};  ///< later communicators open new endpoints
  std::atomic<bool> kernel_progressed_{false};
  std::atomic<bool> wake_requested_{false};
  std::mutex sleep_mutex_;
  std::condition_variable_any wake_condition_;
  std::jthread thread_;
};

}  // namespace tutti::ofi
