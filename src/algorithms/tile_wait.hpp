// Delays a chunk's collective until the application's kernel, which is still running, has stored the whole
// chunk. The counter is then reset for the application's next kernel, which is ordered after the collective.
#pragma once

#include "device/waiter.hpp"
#include "layout/tile_wait.hpp"
#include "support/portable.hpp"

namespace tutti {

/// Runs in a single thread. A timeout is reported with this rank as the awaited peer.
template <Context Ctx>
TUTTI_DEVICE void run_tile_wait(Ctx& ctx, const DeviceComm& comm, const TileWait& wait) {
  Waiter<Ctx> waiter(ctx, comm, ctx.load_word(comm.faulted));
  waiter.wait([&] { return ctx.load_word(wait.stored) >= wait.elements ? kNoRank : comm.rank; });
  ctx.acquire();  // pairs with the fence in tuttiTileReady()
  if (waiter.report_and_sync()) ctx.store_word(wait.stored, 0);
}

}  // namespace tutti
