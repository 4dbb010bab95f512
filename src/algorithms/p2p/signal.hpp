// One-sided signals. A rank counts the signals that it has sent to each peer, and stores the count in the
// peer's FifoControl::signals; across hosts the proxies do the counting. A wait ends when that count reaches
// the total number of signals awaited so far.
#pragma once

#include <cstdint>

#include "device/fifo.hpp"
#include "device/poison.hpp"
#include "device/tracing.hpp"
#include "device/waiter.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

/// Runs in a single thread.
template <Context Ctx>
TUTTI_DEVICE void run_signal(Ctx& ctx, const DeviceComm& comm, const Signal& signal) {
  const FifoEnd& end = comm.message_fifo(signal.peer);
  tracing::start(ctx, comm);
  if (signal.put_number != 0) ctx.store_word(&comm.status->completed_puts, signal.put_number);
  Waiter<Ctx> waiter(ctx, comm, ctx.load_word(comm.faulted));
  FifoState& counts = comm.signals[signal.peer];
  if (signal.wait_count != 0) {
    const std::uint64_t wanted = counts.received += signal.wait_count;
    tracing::start_waiting(ctx, comm);
    waiter.wait(
        [&] { return ctx.load_word(&end.local_control().signals) >= wanted ? kNoRank : signal.peer; });
    ctx.acquire();  // pairs with the peer's release below
    tracing::stop_waiting(ctx, comm);
  } else if (end.remote == nullptr) {
    waiter.wait([&] { return has_room_for_signal(ctx, comm) ? kNoRank : signal.peer; });
  }
  const bool succeeded = waiter.report_and_sync();
  if (succeeded && signal.wait_count == 0) {
    ctx.release();  // pairs with the peer's acquire above
    if (end.remote == nullptr) {
      post_to_proxy(ctx, comm, {ProxyRequest::Type::kSignal, signal.peer});
    } else {
      ctx.store_word(&end.remote_control().signals, ++counts.sent);
    }
  }
  end_launch(ctx, comm, succeeded, [] {});
  tracing::finish(ctx, comm);
}

}  // namespace tutti
