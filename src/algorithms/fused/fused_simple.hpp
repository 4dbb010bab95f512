// A Fusion (layout/work.hpp) on a CPU: a single Simple one-shot, with whole calls side by side in a slot. On
// a CPU a fence is free, and one thread copies plain data faster than LL lines.
//
// Steps:  the first call, then one round for each slot's worth of the remaining calls.
// Bytes:  each part, on each link that is used.
// Reuse:  by rounds (device/channel.hpp). No call writes what another reads or writes (plan/fusion.hpp).
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/direct/one_shot.hpp"
#include "device/simple_protocol.hpp"
#include "support/math.hpp"

namespace tutti {

/// Whether every peer's latest round header has `fusion_hash`. No peer overwrites that header before this
/// rank sends its next one.
template <Context Ctx>
bool peers_have_hash(Ctx& ctx, const DeviceComm& comm, std::uint64_t fusion_hash) {
  const BlockStartState saved = load_start_state(ctx, comm);
  bool same = saved.faulted == 0;
  for (int step = 1; same && step < comm.ranks(); ++step) {
    const std::byte* header =
        saved.staging + comm.layout.header(0, saved.state.rounds, comm.rank_after(step));
    same = ctx.load_line(header + offsetof(RoundHeader, weight_or_hash)).payload() == fusion_hash;
  }
  return same;
}

/// Runs as many calls from `first` on as fit in one round. Returns the index of the next call,
/// or Fusion::count on failure.
template <Context Ctx>
int run_fused_round(Ctx& ctx, const DeviceComm& comm, const Fusion& fusion, int first) {
  const auto for_each_call = [&](auto body) {
    int index = first;
    for (std::uint32_t offset = 0; index < fusion.count; ++index) {
      Work work = work_of(fusion.calls[index]);
      work.piece = fusion.calls[index].bytes;
      if (offset + work.piece > comm.layout.slots().simple) break;
      Channel<Ctx> channel(ctx, comm, work, load_start_state(ctx, comm));
      SimpleProtocol<Ctx> protocol(channel, offset);
      body(OneShot(comm, work, 0), protocol);
      offset += round_up(work.piece, sizeof(typename Ctx::Pack));
    }
    return index;
  };

  const int end = for_each_call([](const OneShot& call, auto& protocol) { call.send(protocol); });
  const Work header_work{.signature = fusion.calls[first].signature};
  Channel<Ctx> channel(ctx, comm, header_work, load_start_state(ctx, comm));
  if (!SimpleProtocol<Ctx>(channel).sync_round()) return fusion.count;
  channel.commit(end - first);
  return for_each_call([](const OneShot& call, auto& protocol) { call.deliver(protocol); });
}

/// `run_unfused(work)` runs a single call.
template <Context Ctx, class RunUnfused>
void fused_simple(Ctx& ctx, const DeviceComm& comm, const Fusion& fusion, RunUnfused run_unfused) {
  Work first_call = work_of(fusion.calls[0]);
  first_call.fusion_hash = fusion.hash;
  run_unfused(first_call);
  const bool hashes_match = peers_have_hash(ctx, comm, fusion.hash);
  for (int next = 1; next < fusion.count;) {
    if (hashes_match) {
      next = run_fused_round(ctx, comm, fusion, next);
    } else {
      run_unfused(work_of(fusion.calls[next++]));
    }
  }
}

}  // namespace tutti
