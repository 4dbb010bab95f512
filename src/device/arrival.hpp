// Detects that a peer has arrived at a collective, and so needs no more messages from this rank before it.
//
// A rank whose group has messages that may move before a collective announces its arrival in
// FifoControl::arrived of the other ranks on its host. On one host, a rank without such messages is detected
// by its first round header. Across hosts every collective announces itself, and the proxy answers the
// queries of ranks on other hosts.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/fifo.hpp"
#include "device/waiter.hpp"
#include "support/portable.hpp"

namespace tutti {

/// Called by all threads of one block. `call` is the collective's number.
template <Context Ctx>
TUTTI_DEVICE void announce_arrival(Ctx& ctx, const DeviceComm& comm, std::uint64_t call) {
  const RankMap& rank_map = comm.rank_map;
  const int host = rank_map.host_of[comm.rank];
  TUTTI_NO_UNROLL
  for (int position = rank_map.host_start[host] + static_cast<int>(ctx.thread());
       position < rank_map.host_start[host + 1]; position += static_cast<int>(ctx.threads())) {
    const int peer = rank_map.ring[position];
    if (peer != comm.rank) {
      ctx.store_word(&comm.message_fifo(peer).remote_control().arrived, call);
    } else if (rank_map.hosts > 1) {
      ctx.store_word(comm.proxy_fifos[0].arrived, call);
    }
  }
}

/// Called by one thread. If `peer` is on another host, has_arrived() works only after this query.
template <Context Ctx>
TUTTI_DEVICE void ask_for_arrival(Ctx& ctx, const DeviceComm& comm, Waiter<Ctx>& waiter, int peer,
                                  std::uint64_t call) {
  if (comm.message_fifo(peer).remote != nullptr) return;
  waiter.wait([&] { return has_room_for_signal(ctx, comm) ? kNoRank : peer; });
  if (!waiter.failed()) post_to_proxy(ctx, comm, {ProxyRequest::Type::kQuery, peer}, 0, {.call = call});
}

/// Whether `peer` has arrived at the next collective. `state` is the state of channel 0.
template <Context Ctx>
TUTTI_DEVICE bool has_arrived(Ctx& ctx, const DeviceComm& comm, int peer, ChannelState state) {
  if (ctx.load_word(&comm.message_fifo(peer).local_control().arrived) > state.calls) return true;
  if (comm.rank_map.hosts > 1) return false;
  const std::uint32_t round = state.rounds + 1;
  const std::byte* header = comm.staging[comm.rank] + comm.layout.header(0, round, peer);
  return ctx.load_line(comm.inboxes.from(peer, header)).has_flag(round);
}

}  // namespace tutti
