// One-sided signals. A rank counts those that it has sent to each peer and stores the count at the peer's
// end of their pipe, or has the proxies count them; a wait lasts until that count has caught up with all that
// has been asked for.
#pragma once

#include <cstdint>

#include "device/fifo.hpp"
#include "device/poison.hpp"
#include "device/tracing.hpp"
#include "device/waiter.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

/// For a grid of one lane.
template <Context Ctx>
TUTTI_DEVICE void run_signal(Ctx& ctx, const Endpoint& self, const Signal& signal) {
  const PipeEnd& end = self.message_end(signal.peer);
  tracing::start(ctx, self);
  if (signal.put_number != 0) ctx.store_word(&self.status->completed_puts, signal.put_number);
  Watch<Ctx> watch(ctx, self, ctx.load_word(self.faulted));
  PipeState& counts = self.signals[signal.peer];
  if (signal.awaited != 0) {
    const std::uint64_t wanted = counts.received += signal.awaited;
    tracing::start_waiting(ctx, self);
    watch.wait([&] { return ctx.load_word(&end.local_control().signals) >= wanted ? kNobody : signal.peer; });
    ctx.acquire();  // pairs with the peer's release below
    tracing::stop_waiting(ctx, self);
  } else if (end.there == nullptr) {
    watch.wait([&] { return has_room_for_signal(ctx, self) ? kNobody : signal.peer; });
  }
  const bool succeeded = watch.all_well();
  if (succeeded && signal.awaited == 0) {
    ctx.release();  // pairs with the peer's acquire above
    if (end.there == nullptr) {
      tell_proxy(ctx, self, {Notice::Sort::kSignal, signal.peer});
    } else {
      ctx.store_word(&end.remote_control().signals, ++counts.sent);
    }
  }
  end_launch(ctx, self, succeeded, [] {});
  tracing::finish(ctx, self);
}

}  // namespace tutti
