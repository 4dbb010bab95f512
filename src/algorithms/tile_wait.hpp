// Holds back a chunk's collective until the application's kernel, which is still running, has stored all of
// that chunk. The count starts afresh for the next kernel, which is ordered behind the collective.
#pragma once

#include "device/waiter.hpp"
#include "layout/overlap_work.hpp"
#include "support/portable.hpp"

namespace tutti {

/// For a grid of one lane. If the wait runs out, the rank that it blames is its own.
template <Context Ctx>
TUTTI_DEVICE void run_tile_wait(Ctx& ctx, const DeviceComm& comm, const TileWait& wait) {
  Waiter<Ctx> waiter(ctx, comm, ctx.load_word(comm.faulted));
  waiter.wait([&] { return ctx.load_word(wait.stored) >= wait.elements ? kNoRank : comm.rank; });
  ctx.acquire();  // pairs with the fence in tuttiTileReady()
  if (waiter.sync_ok()) ctx.store_word(wait.stored, 0);
}

}  // namespace tutti
