// The bodies of the kernels for fused collectives.
#pragma once

#include "algorithms/fused/fused_ll.hpp"
#include "algorithms/fused/fused_routed.hpp"
#include "algorithms/fused/fused_simple.hpp"
#include "kernels/dispatch.hpp"

namespace tutti {

template <Context Ctx>
TUTTI_DEVICE void poison_outputs(Ctx& ctx, const DeviceComm& comm, const Fusion& fusion) {
  TUTTI_NO_UNROLL
  for (int call = 0; call < fusion.count; ++call) poison_output(ctx, comm, fusion.calls[call]);
}

/// On one host.
template <Context Ctx>
TUTTI_DEVICE void run_fusion(Ctx& ctx, const DeviceComm& comm, const Fusion& fusion) {
  tracing::start(ctx, comm);
  bool succeeded = false;
  if constexpr (Ctx::kSingleThread) {
    fused_simple(ctx, comm, fusion, [&](const Work& work) { run_any_call(ctx, comm, work); });
    succeeded = ctx.load_word(comm.faulted) == 0;
  } else {
    Work header_work;
    Channel<Ctx> channel(ctx, comm, header_work, load_start_state(ctx, comm));
    succeeded = FusedLl<Ctx>(channel, header_work, fusion).run();
  }
  end_launch(ctx, comm, succeeded, [&]() TUTTI_INLINE {
    if constexpr (!Ctx::kSingleThread) FusedLl<Ctx>::reset_after_failure(ctx, comm);
    poison_outputs(ctx, comm, fusion);
  });
  tracing::finish(ctx, comm);
}

/// Across hosts.
template <Context Ctx>
TUTTI_DEVICE void run_routed_fusion(Ctx& ctx, const DeviceComm& comm, const Fusion& fusion) {
  tracing::start(ctx, comm);
  const bool succeeded = fused_routed<RoutedSchedule>(ctx, comm, fusion);
  end_launch(ctx, comm, succeeded, [&]() TUTTI_INLINE { poison_outputs(ctx, comm, fusion); });
  tracing::finish(ctx, comm);
}

}  // namespace tutti
