// Tells whether a peer has arrived at a collective, and so needs no message of ours before it.
//
// A rank whose group has messages that may move before a collective says so in the PipeControl of the others
// on its host. On one host, a rank that has none is known by its first greeting. Across hosts every
// collective says so, and a proxy passes that on to those that ask.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/fifo.hpp"
#include "device/waiter.hpp"
#include "support/portable.hpp"

namespace tutti {

/// For the lanes of one block. `call` is the collective's number.
template <Context Ctx>
TUTTI_DEVICE void announce_arrival(Ctx& ctx, const Endpoint& self, std::uint64_t call) {
  const Seating& seating = self.seating;
  const int host = seating.homes[self.rank];
  TUTTI_NO_UNROLL
  for (int seat = seating.starts[host] + static_cast<int>(ctx.lane()); seat < seating.starts[host + 1];
       seat += static_cast<int>(ctx.lanes())) {
    const int peer = seating.order[seat];
    if (peer != self.rank) {
      ctx.store_word(&self.message_end(peer).remote_control().arrived, call);
    } else if (seating.hosts > 1) {
      ctx.store_word(self.mailboxes[0].arrived, call);
    }
  }
}

/// For one lane. has_arrived() needs this if the peer is on another host.
template <Context Ctx>
TUTTI_DEVICE void ask_for_arrival(Ctx& ctx, const Endpoint& self, Watch<Ctx>& watch, int peer,
                                  std::uint64_t call) {
  if (self.message_end(peer).there != nullptr) return;
  watch.wait([&] { return has_room_for_signal(ctx, self) ? kNobody : peer; });
  if (!watch.failed()) tell_proxy(ctx, self, {Notice::Sort::kQuery, peer}, 0, {.call = call});
}

/// At the collective that follows `state`, which is that of channel 0.
template <Context Ctx>
TUTTI_DEVICE bool has_arrived(Ctx& ctx, const Endpoint& self, int peer, ChannelState state) {
  if (ctx.load_word(&self.message_end(peer).local_control().arrived) > state.calls) return true;
  if (self.seating.hosts > 1) return false;
  const std::uint32_t round = state.rounds + 1;
  const std::byte* greeting = self.windows[self.rank] + self.geometry.greeting(0, round, peer);
  return ctx.load_packets(self.inboxes.from(peer, greeting)).carry(round);
}

}  // namespace tutti
