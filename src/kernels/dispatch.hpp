// The switch. Every variant is inlined into a kernel: a call through a device function pointer gives
// the kernel a dynamic stack, which makes launches up to 20 times slower on some AMD GPUs.
#pragma once

#include "algorithms/direct/one_shot.hpp"
#include "algorithms/direct/one_shot_word.hpp"
#include "algorithms/direct/two_shot.hpp"
#include "algorithms/direct/zero_copy.hpp"
#include "algorithms/p2p/send_receive.hpp"
#include "algorithms/p2p/send_receive_pair.hpp"
#include "device/poison.hpp"
#include "device/router.hpp"
#include "kernels/dispatch_routed.hpp"
#include "kernels/specialized.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Family kFamily, Context Ctx>
TUTTI_DEVICE void run_variant(Channel<Ctx>& channel) {
  constexpr bool kPackets = kFamily == Family::kPacket;
  constexpr bool kBulk = kFamily == Family::kBulk;
  switch (channel.work.variant) {
    case Variant::kOneShotWord:  // it has a family of its own, but looks the same to peers
    case Variant::kOneShotPacket:
      if constexpr (kPackets) one_shot(channel, PacketWire<Ctx>(channel));
      break;
    case Variant::kTwoShotPacket:
      if constexpr (kPackets) {
        if (!is_split(channel.work.kind)) two_shot_packet(channel);
      }
      break;
    case Variant::kOneShotBulk:
      if constexpr (kBulk) one_shot(channel, BulkWire<Ctx>(channel));
      break;
    case Variant::kTwoShotBulk:
      if constexpr (kBulk) two_shot_bulk(channel);
      break;
    case Variant::kRing:
    case Variant::kHierarchical:
    case Variant::kTree:
    case Variant::kAllPairs:
      if constexpr (kFamily == Family::kRouted)
        Router<Ctx>(channel).follow(RoutedSchedule(channel.self, channel.work));
      break;
  }
}

/// Ends at a barrier. False on failure.
template <Family kFamily, Context Ctx>
TUTTI_DEVICE bool run_call(Ctx& ctx, const Endpoint& self, const Work& work) {
  if constexpr (kFamily == Family::kWord) {
    return OneShotWord<Ctx>(ctx, self, work).run();
  } else {
    Channel<Ctx> channel(ctx, self, work, read_standing(ctx, self));
    if (kFamily == Family::kPacket) start_together(ctx);
    // A rank that has failed must stay silent. Packet stores see to that one by one.
    if (kFamily == Family::kPacket || (channel.watch.all_well() && !channel.preempted())) {
      run_variant<kFamily>(channel);
    }
    if constexpr (kFamily == Family::kBulk) {
      channel.close_heavy();
    } else {
      channel.close();
    }
    return channel.watch.all_well();
  }
}

template <Context Ctx>
TUTTI_DEVICE void end_call(Ctx& ctx, const Endpoint& self, const Work& work, bool succeeded) {
  end_launch(ctx, self, succeeded, [&]() TUTTI_INLINE { poison_output(ctx, self, work); });
}

/// For contexts that have no kernels to choose between.
template <Context Ctx>
TUTTI_DEVICE bool run_any_call(Ctx& ctx, const Endpoint& self, const Work& work) {
  switch (family_of(work.variant)) {
    case Family::kWord:
      return run_call<Family::kWord>(ctx, self, work);
    case Family::kPacket:
      return run_call<Family::kPacket>(ctx, self, work);
    case Family::kBulk:
      return run_call<Family::kBulk>(ctx, self, work);
    case Family::kRouted:
      break;
  }
  return run_call<Family::kRouted>(ctx, self, work);
}

/// The body of the kernel of family kFamily, which holds that family's cases only.
template <Family kFamily, Context Ctx>
TUTTI_DEVICE void run_family(Ctx& ctx, const Endpoint& self, const Work& work) {
  if (kFamily != Family::kBulk || !work.offers) tracing::start(ctx, self);
  end_call(ctx, self, work, run_call<kFamily>(ctx, self, work));
  tracing::finish(ctx, self);
}

/// The body of the kernel that goes before the bulk one if the work has offers. In one kernel, the two
/// would spill registers. It ends at a barrier.
template <Context Ctx>
TUTTI_DEVICE void run_zero_copy(Ctx& ctx, const Endpoint& self, const Work& work) {
  tracing::start(ctx, self);
  Channel<Ctx> channel(ctx, self, work, read_standing(ctx, self));
  if (channel.watch.all_well()) {
    const bool done = ZeroCopy<Ctx>(channel).run();
    channel.hand_over(done);
    if (done) tracing::note_unstaged(ctx, self);
  }
  ctx.barrier();
  if (ctx.lane() == 0 && work.offer_number != 0)
    ctx.store_word(&self.status->completed_offers[ctx.block()], work.offer_number);
}

/// The body of a kernel for the common case. It has room for zero copy as well.
template <Family kFamily, Context Ctx>
TUTTI_DEVICE void run_common(Ctx& ctx, const Endpoint& self, const Work& work) {
  if (kFamily == Family::kBulk && work.offers) run_zero_copy(ctx, self, work);
  bool succeeded = false;
  if constexpr (kFamily == Family::kPacket) {
    with_known_kind(work,
                    [&](const Work& known) TUTTI_INLINE { succeeded = run_call<kFamily>(ctx, self, known); });
  } else {
    succeeded = run_call<kFamily>(ctx, self, work);
  }
  end_call(ctx, self, work, succeeded);
}

/// Stands for the kernels of one collective, where there are none to choose between.
template <Context Ctx>
TUTTI_DEVICE void run_collective(Ctx& ctx, const Endpoint& self, const Work& work) {
  if (work.offers) {
    run_zero_copy(ctx, self, work);
  } else {
    tracing::start(ctx, self);
  }
  end_call(ctx, self, work, run_any_call(ctx, self, work));
  tracing::finish(ctx, self);
}

/// The body of the point-to-point kernel. `table` is shared by the lanes of a block.
template <Context Ctx>
TUTTI_DEVICE void run_transfers(Ctx& ctx, const Endpoint& self, const Transfers& transfers,
                                ProgressTable& table) {
  tracing::start(ctx, self);
  switch (transfers.action) {
    case Transfers::Action::kRunItems:
      SendReceive<Ctx>(ctx, self, transfers.items.data(), transfers.count, table.data(), {}).run();
      break;
    case Transfers::Action::kFileItems:  // its time counts towards the launch that runs them
      TUTTI_NO_UNROLL
      for (auto i = static_cast<int>(ctx.lane()); i < transfers.count; i += static_cast<int>(ctx.lanes())) {
        transfers.backlog[transfers.filed + i] = transfers.items[i];
      }
      return;
    case Transfers::Action::kRunBacklog:
      Progress* progress = transfers.progress + std::size_t{ctx.block()} * transfers.filed;
      SendReceive<Ctx>(ctx, self, transfers.backlog, transfers.filed, progress, transfers.stage).run();
      break;
  }
  tracing::finish(ctx, self);
}

template <Context Ctx>
TUTTI_DEVICE void run_exchange(Ctx& ctx, const Endpoint& self, const Exchange& exchange) {
  tracing::start(ctx, self);
  const Transfer& receive = exchange.receive;
  end_launch(ctx, self, Exchanger<Ctx>(ctx, self, exchange).run(),
             [&]() TUTTI_INLINE { poison(ctx, receive.out, receive.bytes, receive.poison); });
  tracing::finish(ctx, self);
}

}  // namespace tutti
