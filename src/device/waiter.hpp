// Spin waits that end when the data arrives, the host aborts, another thread faults, or the timeout expires.
//
// Raising a timeout takes two calls. check_timeout_and_abort() detects it inside the wait and only marks the
// thread as failed. The thread's next report_and_sync() reports Fault::kTimeout to the host through
// KernelStatus, and fails the rest of the block. Other blocks see DeviceComm::faulted in their own waits.
//
// A failed thread runs on to that report_and_sync() without waiting or signalling again, so barriers stay
// matched and the block exits together. In later kernels all threads start as failed: their input may be the
// output of the failed call, and a healthy peer must not receive that as data.
#pragma once

#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "support/portable.hpp"

namespace tutti {

inline constexpr int kNoRank = -1;

/// The waits of one thread, and whether that thread has failed.
template <Context Ctx>
class Waiter {
 public:
  /// `faulted` is the value loaded from DeviceComm::faulted. `signature` is 0 outside collectives.
  TUTTI_DEVICE Waiter(Ctx& ctx, const DeviceComm& comm, std::uint64_t faulted, std::uint64_t signature = 0)
      : ctx_(ctx), comm_(comm), signature_(signature), failed_(faulted != 0) {}

  [[nodiscard]] TUTTI_DEVICE bool failed() const { return failed_; }

  /// Polls until `missing()` returns kNoRank instead of an awaited rank, or until this thread fails.
  template <class Missing>
  TUTTI_DEVICE void wait(Missing missing) {
    std::uint64_t since = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1; !failed_; ++polls) {
      const int peer = missing();
      if (peer == kNoRank) return;
      idle(peer, polls, since);
    }
  }

  /// A wait() with less code, for reduce loops. It polls `arrived()`, calls `missing()` only for the periodic
  /// timeout check, and does not tell the host which call is stalled.
  template <class Arrived, class Missing>
  TUTTI_DEVICE void wait_for_data(Arrived arrived, Missing missing) {
    std::uint64_t since = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1; !failed_ && !arrived(); ++polls) {
      if (ctx_.pause(polls)) check_timeout_and_abort</*kInReduceLoop=*/true>(missing(), since);
    }
  }

  /// Polls `arrived()`, which another block of this rank makes true. If that block is late it most likely
  /// waits for a peer, so this wait reports no stall and times out only well after that block would.
  template <class Arrived>
  TUTTI_DEVICE void wait_for_own_block(Arrived arrived) {
    std::uint64_t since = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1; !failed_ && !arrived(); ++polls) {
      if (ctx_.pause(polls)) fail_on_timeout_or_abort(comm_.rank, ticks_since(since) / 2);
    }
  }

  /// Call after each failed poll. `since` holds the wait's start time; the caller initialises it to 0.
  TUTTI_DEVICE void idle(int peer, std::uint32_t polls, std::uint64_t& since) {
    if (ctx_.pause(polls)) check_timeout_and_abort</*kInReduceLoop=*/false>(peer, since);
  }

  /// Fails this thread. Only the first thread of the rank to fail writes the arguments to KernelStatus.
  TUTTI_DEVICE void report(Fault fault, int peer, std::uint64_t own_value, std::uint64_t peer_value) {
    failed_ = true;
    if (ctx_.increment(comm_.faulted) != 0) return;
    KernelStatus* status = comm_.status;
    ctx_.store_word(&status->fault_peer, static_cast<std::uint64_t>(peer));
    ctx_.store_word(&status->calls, ctx_.load_word(&comm_.channels[0].calls));
    ctx_.store_word(&status->own_value, own_value);
    ctx_.store_word(&status->peer_value, peer_value);
    ctx_.release();  // pairs with the host's acquire load of `fault`
    ctx_.store_word(&status->fault, static_cast<std::uint64_t>(fault));
  }

  /// A block barrier, after which either all threads have failed or none has; returns true if none has.
  /// Timeouts are reported here because check_timeout_and_abort() is inlined into every reduce loop and must
  /// stay small. An abort is reported as Fault::kNone, since the host knows of it already.
  [[nodiscard]] TUTTI_DEVICE bool report_and_sync() {
    if (failed_)
      report(timed_out_peer_ != kNoRank ? Fault::kTimeout : Fault::kNone, timed_out_peer_, signature_, 0);
    failed_ = ctx_.any(failed_);
    return !failed_;
  }

 private:
  /// Fails this thread if its wait for `peer` has timed out, the host has aborted, or another thread has
  /// faulted. The timeout applies to each wait separately, and counts from the wait's first check.
  template <bool kInReduceLoop>
  TUTTI_DEVICE void check_timeout_and_abort(int peer, std::uint64_t& since) {
    const std::uint64_t waited = ticks_since(since);
    if (waited > comm_.stall_ticks) report_stall<kInReduceLoop>(peer);
    fail_on_timeout_or_abort(peer, waited);
  }

  /// The first call sets `since`.
  TUTTI_DEVICE std::uint64_t ticks_since(std::uint64_t& since) {
    const std::uint64_t now = ctx_.clock();
    if (since == 0) since = now;
    return now - since;
  }

  TUTTI_DEVICE void fail_on_timeout_or_abort(int peer, std::uint64_t waited_ticks) {
    if (comm_.timeout_ticks != 0 && waited_ticks > comm_.timeout_ticks) timed_out_peer_ = peer;
    failed_ = timed_out_peer_ != kNoRank ||
              (ctx_.load_word(&comm_.status->abort) | ctx_.load_word(comm_.faulted)) != 0;
  }

  /// Tells the watchdog of a wait that is long but has not failed.
  template <bool kInReduceLoop>
  TUTTI_DEVICE void report_stall(int peer) {
    KernelStatus* status = comm_.status;
    if constexpr (!kInReduceLoop) {
      ctx_.store_word(&status->stalled_signature, signature_);
      ctx_.store_word(&status->stalled_call, ctx_.load_word(&comm_.channels[0].calls) + 1);
    }
    ctx_.store_word(&status->awaited_rank_plus_1, static_cast<std::uint32_t>(peer) + 1);
  }

  Ctx& ctx_;
  const DeviceComm& comm_;
  std::uint64_t signature_;
  bool failed_;
  int timed_out_peer_ = kNoRank;
};

}  // namespace tutti
