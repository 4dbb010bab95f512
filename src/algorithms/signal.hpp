// One-sided signals. A rank counts those that it has sent to each peer and stores the count in the peer's
// window; a wait lasts until that count has caught up with all that has been asked for.
#pragma once

#include <cstdint>

#include "backend/portable.hpp"
#include "device/tracing.hpp"
#include "device/watch.hpp"
#include "device/work.hpp"

namespace tutti {

/// For a grid of one lane.
template <Context Ctx>
TUTTI_DEVICE void run_signal(Ctx& ctx, const Endpoint& self, const Signal& signal) {
  const auto word = [&](int owner, int sender) {
    return reinterpret_cast<std::uint64_t*>(self.windows[owner] + self.geometry.signal(sender));
  };
  tracing::start(ctx, self);
  Watch<Ctx> watch(ctx, self, ctx.load_word(self.faulted));
  PipeState& counts = self.signals[signal.peer];
  if (signal.awaited != 0) {
    const std::uint64_t wanted = counts.received += signal.awaited;
    tracing::start_waiting(ctx, self);
    watch.wait([&] { return ctx.load_word(word(self.rank, signal.peer)) >= wanted ? kNobody : signal.peer; });
    ctx.acquire();  // pairs with the peer's release below
    tracing::stop_waiting(ctx, self);
  }
  if (watch.all_well() && signal.awaited == 0) {
    ctx.release();  // pairs with the peer's acquire above
    ctx.store_word(word(signal.peer, self.rank), ++counts.sent);
  }
  tracing::finish(ctx, self);
}

}  // namespace tutti
