// The body of the kernel for fused collectives.
#pragma once

#include "algorithms/fused_bulk.hpp"
#include "algorithms/fused_packets.hpp"
#include "device/dispatch.hpp"

namespace tutti {

template <Context Ctx>
TUTTI_DEVICE void run_fusion(Ctx& ctx, const Endpoint& self, const Fusion& fusion) {
  tracing::start(ctx, self);
  if constexpr (Ctx::kSerial) {
    fused_bulk(ctx, self, fusion, [&](const Work& work) { run_any_call(ctx, self, work); });
  } else {
    Work greeting;
    Channel<Ctx> channel(ctx, self, greeting, read_standing(ctx, self));
    FusedPackets<Ctx>(channel, greeting, fusion).run();
  }
  tracing::finish(ctx, self);
}

}  // namespace tutti
