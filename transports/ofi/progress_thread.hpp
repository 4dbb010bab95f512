// A relay (ofi/relay.hpp), and the thread that drives it when no kernel does.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "kernels/host/host_progress.hpp"
#include "ofi/callbacks.hpp"
#include "ofi/relay.hpp"

namespace tutti::ofi {

/// Any thread may use it, once it has started.
class Driver : public Courier {
 public:
  Driver(const Machine& machine, int rank, const Provider& provider, Arena& arena, Relay::Share share,
         Callbacks callbacks)
      : relay_(machine, rank, provider, arena, share), callbacks_(std::move(callbacks)) {}

  [[nodiscard]] Advert advert() const { return relay_.advert(); }
  /// `assisted` says that kernels will drive it while they run.
  void start(std::vector<Advert> adverts, const std::set<int>& cpus, bool assisted);

  /// Ends its nap: a kernel is on its way.
  void rouse();

  void step() override;
  bool lend(std::byte* outbox, const std::byte* data, bool is_result) override;
  bool is_lending() override;
  void open_output(std::span<std::byte> output) override;
  bool has_landed(const std::byte* inbox) override;
  void finish() override;

  /// Waits until the peers have all that was sent. Nothing may be sent afterwards.
  void deliver();

 private:
  // These expect the lock to be held.
  bool step_locked();
  template <class Done>
  bool step_until(Clock::duration patience, Done done);

  void serve(const std::stop_token& stop, bool assisted);
  void nap(const std::stop_token& stop, Clock::duration time);

  std::mutex mutex_;
  Relay relay_;
  Callbacks callbacks_;
  bool stopped_ = false;  ///< for good
  std::atomic<bool> kernel_stepped_{false};
  std::atomic<bool> roused_{false};
  std::mutex bed_;
  std::condition_variable_any alarm_;
  std::jthread thread_;
};

}  // namespace tutti::ofi
