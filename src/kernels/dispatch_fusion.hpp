// The body of the kernel for fused collectives.
#pragma once

#include "algorithms/fused/fused_ll.hpp"
#include "algorithms/fused/fused_simple.hpp"
#include "kernels/dispatch.hpp"

namespace tutti {

template <Context Ctx>
TUTTI_DEVICE void run_fusion(Ctx& ctx, const Endpoint& self, const Fusion& fusion) {
  tracing::start(ctx, self);
  bool succeeded = false;
  if constexpr (Ctx::kSerial) {
    fused_bulk(ctx, self, fusion, [&](const Work& work) { run_any_call(ctx, self, work); });
    succeeded = ctx.load_word(self.faulted) == 0;
  } else {
    Work greeting;
    Channel<Ctx> channel(ctx, self, greeting, read_standing(ctx, self));
    succeeded = FusedPackets<Ctx>(channel, greeting, fusion).run();
  }
  end_launch(ctx, self, succeeded, [&]() TUTTI_INLINE {
    TUTTI_NO_UNROLL
    for (int call = 0; call < fusion.count; ++call) poison_output(ctx, self, fusion.calls[call]);
  });
  tracing::finish(ctx, self);
}

}  // namespace tutti
