// The kernels' bodies, and the switch from a Work to its variant. Every variant is inlined: a call through
// a device function pointer gives the kernel a dynamic stack, which makes launches up to 20 times slower
// on some AMD GPUs.
#pragma once

#include "algorithms/direct/zero_copy.hpp"
#include "algorithms/p2p/send_receive.hpp"
#include "algorithms/p2p/send_receive_pair.hpp"
#include "algorithms/variants.hpp"
#include "device/poison.hpp"
#include "device/router.hpp"
#include "kernels/dispatch_routed.hpp"
#include "kernels/specialized.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

/// family_of() as a constant: device code cannot read the table at run time.
template <Variant kVariant>
inline constexpr KernelFamily kFamilyOf =
    family_of(kVariant);  // NOLINT(modernize-avoid-c-style-cast): no cast

template <KernelFamily kFamily, Context Ctx>
TUTTI_DEVICE void run_variant(Channel<Ctx>& channel) {
  if constexpr (kFamily == KernelFamily::kRouted) {
    // User-buffer I/O (ofi/user_buffer_io.hpp) writes results only into the output of a peer that has sent a
    // piece in this call. That is rare in a tree, so the tree does not expose its output.
    const bool exposes_output =
        channel.work.kind == Kind::kAllReduce && channel.work.variant != Variant::kTree;
    Router<Ctx>(channel).run(RoutedSchedule(channel.comm, channel.work), exposes_output);
  } else {
#define TUTTI_CASE(id, run, ...)                                          \
  case Variant::id:                                                       \
    if constexpr (kFamilyOf<Variant::id> == kFamily) return run(channel); \
    break;
    switch (channel.work.variant) {
      TUTTI_VARIANTS(TUTTI_CASE, TUTTI_SKIP_ROW)
      default:
        break;
    }
#undef TUTTI_CASE
  }
}

/// Runs one collective. Ends at a barrier. Returns false on failure.
template <KernelFamily kFamily, Context Ctx>
TUTTI_DEVICE bool run_call(Ctx& ctx, const DeviceComm& comm, const Work& work) {
  if constexpr (kFamily == KernelFamily::kWord) {
    return OneShotWord<Ctx>(ctx, comm, work).run();
  } else {
    Channel<Ctx> channel(ctx, comm, work, load_start_state(ctx, comm));
    constexpr bool kChecksEachStore = !uses_simple_protocol(kFamily);
    if (kChecksEachStore) barrier_before_headers(ctx);
    // A rank that has failed must send nothing.
    if (kChecksEachStore || (channel.waiter.report_and_sync() && !channel.done_by_zero_copy())) {
      run_variant<kFamily>(channel);
    }
    if constexpr (kFamily == KernelFamily::kSimple) {
      channel.commit_and_count_in_memory();
    } else {
      channel.commit();
    }
    return channel.waiter.report_and_sync();
  }
}

template <Context Ctx>
TUTTI_DEVICE void end_call(Ctx& ctx, const DeviceComm& comm, const Work& work, bool succeeded) {
  end_launch(ctx, comm, succeeded, [&]() TUTTI_INLINE { poison_output(ctx, comm, work); });
}

/// run_call() with the family chosen at run time, for contexts that have no kernel for each family.
template <Context Ctx>
bool run_any_call(Ctx& ctx, const DeviceComm& comm, const Work& work) {
  switch (family_of(work.variant)) {
    case KernelFamily::kWord:
      return run_call<KernelFamily::kWord>(ctx, comm, work);
    case KernelFamily::kLl:
      return run_call<KernelFamily::kLl>(ctx, comm, work);
    case KernelFamily::kLamport:
      return run_call<KernelFamily::kLamport>(ctx, comm, work);
    case KernelFamily::kSimple:
      return run_call<KernelFamily::kSimple>(ctx, comm, work);
    case KernelFamily::kRouted:
      break;
  }
  return run_call<KernelFamily::kRouted>(ctx, comm, work);
}

/// The body of the kernel of family kFamily, which contains only that family's variants.
template <KernelFamily kFamily, Context Ctx>
TUTTI_DEVICE void run_family(Ctx& ctx, const DeviceComm& comm, const Work& work) {
  if (kFamily != KernelFamily::kSimple || !work.offers_zero_copy) tracing::start(ctx, comm);
  end_call(ctx, comm, work, run_call<kFamily>(ctx, comm, work));
  tracing::finish(ctx, comm);
}

/// The body of the zero-copy kernel, which is launched before the Simple kernel if Work::offers_zero_copy is
/// set. A single kernel for both would spill registers. Ends at a barrier.
template <Context Ctx>
TUTTI_DEVICE void run_zero_copy(Ctx& ctx, const DeviceComm& comm, const Work& work) {
  tracing::start(ctx, comm);
  Channel<Ctx> channel(ctx, comm, work, load_start_state(ctx, comm));
  if (channel.waiter.report_and_sync()) {
    const bool done = ZeroCopy<Ctx>(channel).run();
    channel.leave_to_next_kernel(done);
    if (done) tracing::note_zero_copy(ctx, comm);
  }
  ctx.barrier();
  if (ctx.thread() == 0 && work.zero_copy_launch != 0)
    ctx.store_word(&comm.status->completed_zero_copy_launches[ctx.block()], work.zero_copy_launch);
}

/// The body of a specialized kernel, which has enough registers to include zero copy.
template <KernelFamily kFamily, Context Ctx>
TUTTI_DEVICE void run_specialized(Ctx& ctx, const DeviceComm& comm, const Work& work) {
  if (kFamily == KernelFamily::kSimple && work.offers_zero_copy) run_zero_copy(ctx, comm, work);
  bool succeeded = false;
  if constexpr (kFamily == KernelFamily::kLl) {
    with_known_kind(work,
                    [&](const Work& known) TUTTI_INLINE { succeeded = run_call<kFamily>(ctx, comm, known); });
  } else {
    succeeded = run_call<kFamily>(ctx, comm, work);
  }
  end_call(ctx, comm, work, succeeded);
}

/// Does the work of the zero-copy kernel and of run_family(), for contexts that have no separate kernels.
template <Context Ctx>
void run_collective(Ctx& ctx, const DeviceComm& comm, const Work& work) {
  if (work.offers_zero_copy) {
    run_zero_copy(ctx, comm, work);
  } else {
    tracing::start(ctx, comm);
  }
  end_call(ctx, comm, work, run_any_call(ctx, comm, work));
  tracing::finish(ctx, comm);
}

/// The body of the point-to-point kernel. `table` is shared by the threads of a block.
template <Context Ctx>
TUTTI_DEVICE void run_transfers(Ctx& ctx, const DeviceComm& comm, const Transfers& transfers,
                                ProgressTable& table) {
  tracing::start(ctx, comm);
  switch (transfers.action) {
    case Transfers::Action::kRunItems:
      TransferRunner<Ctx>(ctx, comm, transfers.items.data(), transfers.count, table.data(), {}).run();
      break;
    case Transfers::Action::kAppendToBacklog:  // traced as part of the launch that runs the backlog
      TUTTI_NO_UNROLL
      for (auto i = static_cast<int>(ctx.thread()); i < transfers.count;
           i += static_cast<int>(ctx.threads())) {
        transfers.backlog[transfers.backlog_count + i] = transfers.items[i];
      }
      return;
    case Transfers::Action::kRunBacklog:
      Progress* progress = transfers.progress + std::size_t{ctx.block()} * transfers.backlog_count;
      TransferRunner<Ctx>(ctx, comm, transfers.backlog, transfers.backlog_count, progress, transfers.stage)
          .run();
      break;
  }
  tracing::finish(ctx, comm);
}

template <Context Ctx>
TUTTI_DEVICE void run_transfer_pairs(Ctx& ctx, const DeviceComm& comm, const TransferPairs& pairs) {
  tracing::start(ctx, comm);
  const TransferPairs::Pair own = pairs.by_block[ctx.block()];
  const bool succeeded =
      TransferPairRunner<Ctx>(ctx, comm, pairs.items[own.send], pairs.items[own.receive]).run();
  end_launch(ctx, comm, succeeded,
             [&]() TUTTI_INLINE { poison_receives(ctx, pairs.items.data(), pairs.count, 0); });
  tracing::finish(ctx, comm);
}

}  // namespace tutti
