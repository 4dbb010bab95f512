// Waiting that can end: on data, on an abort, on another lane's fault, or at the deadline.
//
// A lane whose wait failed runs on to the block's next vote without waiting or signalling again, so
// barriers stay matched and the block leaves together. In later kernels all lanes start as failed:
// their input may be the output that never came, and a healthy peer must not take that for data.
#pragma once

#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "support/portable.hpp"

namespace tutti {

inline constexpr int kNoRank = -1;

template <Context Ctx>
class Waiter {
 public:
  /// `faulted` is the word of that name, as the kernel found it. `signature` is the collective's, if it is
  /// one.
  TUTTI_DEVICE Waiter(Ctx& ctx, const DeviceComm& comm, std::uint64_t faulted, std::uint64_t signature = 0)
      : ctx_(ctx), comm_(comm), signature_(signature), failed_(faulted != 0) {}

  [[nodiscard]] TUTTI_DEVICE bool failed() const { return failed_; }

  /// Polls `missing`, which returns a rank that is still awaited or kNoRank.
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

  /// The wait in a reduce loop, which must stay small. It polls `arrived`, seldom asks which rank is
  /// `missing`, and does not tell the host which call is stalled.
  template <class Arrived, class Missing>
  TUTTI_DEVICE void wait_for_data(Arrived arrived, Missing missing) {
    std::uint64_t since = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1; !failed_ && !arrived(); ++polls) {
      if (ctx_.pause(polls)) look_up<true>(missing(), since);
    }
  }

  /// What follows a fruitless poll. `since` belongs to the wait and starts as zero.
  TUTTI_DEVICE void idle(int peer, std::uint32_t polls, std::uint64_t& since) {
    if (ctx_.pause(polls)) look_up<false>(peer, since);
  }

  /// Fails this lane and, if it is the first to fail, tells the host why.
  TUTTI_DEVICE void report(Fault fault, int peer, std::uint64_t ours, std::uint64_t theirs) {
    failed_ = true;
    if (ctx_.increment(comm_.faulted) != 0) return;
    KernelStatus* status = comm_.status;
    ctx_.store_word(&status->peer, static_cast<std::uint64_t>(peer));
    ctx_.store_word(&status->calls, ctx_.load_word(&comm_.channels[0].calls));
    ctx_.store_word(&status->ours, ours);
    ctx_.store_word(&status->theirs, theirs);
    ctx_.release();  // pairs with the host's acquire load of `fault`
    ctx_.store_word(&status->fault, static_cast<std::uint64_t>(fault));
  }

  /// A block barrier, after which either no lane has failed or all have. Failed waits are reported
  /// here and not in look_up(), which is inlined into every reduce loop. The host knows of an abort already.
  [[nodiscard]] TUTTI_DEVICE bool sync_ok() {
    if (failed_) report(late_ != kNoRank ? Fault::kTimeout : Fault::kNone, late_, signature_, 0);
    failed_ = ctx_.any(failed_);
    return !failed_;
  }

 private:
  /// Sees whether a wait for `peer` should go on.
  template <bool kGreeted>
  TUTTI_DEVICE void look_up(int peer, std::uint64_t& since) {
    const std::uint64_t now = ctx_.clock();
    if (since == 0) since = now;
    if (now - since > comm_.stall_ticks) tell_of_stall<kGreeted>(peer);
    if (comm_.timeout_ticks != 0 && now - since > comm_.timeout_ticks) late_ = peer;
    failed_ = late_ != kNoRank || (ctx_.load_word(&comm_.status->abort) | ctx_.load_word(comm_.faulted)) != 0;
  }

  template <bool kGreeted>
  TUTTI_DEVICE void tell_of_stall(int peer) {
    KernelStatus* status = comm_.status;
    if constexpr (!kGreeted) {
      ctx_.store_word(&status->stalled_in, signature_);
      ctx_.store_word(&status->stalled_call, ctx_.load_word(&comm_.channels[0].calls) + 1);
    }
    ctx_.store_word(&status->awaited, static_cast<std::uint32_t>(peer) + 1);
  }

  Ctx& ctx_;
  const DeviceComm& comm_;
  std::uint64_t signature_;
  bool failed_;
  int late_ = kNoRank;
};

}  // namespace tutti
