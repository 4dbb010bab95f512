#include "ofi/arena.hpp"

#include <algorithm>
#include <bit>

#include "support/affinity.hpp"
#include "support/pages.hpp"

namespace tutti::ofi {

Layout::Layout(const Machine& machine, int rank)
    : placement_(machine.placement), home_(placement_.home(rank)), neighbours_(placement_.neighbours(rank)) {
  const auto shaped_as = [](const Geometry& geometry) {
    return Pipe{0, geometry.channels(), kLineBytes + geometry.slots().pipe};
  };
  narrow_ = shaped_as(machine.geometry);
  wide_ = shaped_as(machine.window());

  // Each slot has at most one mark in the mailbox, and one credit.
  const std::size_t narrow_pipes = 2 * (placement_.ranks() - placement_.ranks_on(home_).size());
  const std::size_t queues = narrow_pipes * narrow_.channels + neighbours_.size() * wide_.channels;
  capacity_ = std::bit_ceil(queues * 2 * kRelayDepth + Mailbox::kSignals);
  narrow_.start = mailbox(Mailbox::kCount);
  wide_.start = narrow_.start + narrow_pipes * narrow_.bytes();
}

Layout::Pipe Layout::pipe(Traffic traffic, int peer) const {
  const auto neighbour = std::ranges::find(neighbours_, peer);
  const bool wide = traffic == Traffic::kCollectives && neighbour != neighbours_.end();
  const std::size_t fellows = placement_.home(peer) > home_ ? placement_.ranks_on(home_).size() : 0;
  const std::size_t stranger = placement_.seat(peer) - fellows;
  Pipe found = wide ? wide_ : narrow_;
  found.start += found.bytes() *
                 (wide ? neighbour - neighbours_.begin() : 2 * stranger + static_cast<std::size_t>(traffic));
  return found;
}

Arena::Arena(const Machine& machine, int rank, std::optional<int> node)
    : layout_(machine, rank), host_(allocate_pages(layout_.bytes())) {
  prefer_node(host(), node);
  madvise(host_.get(), layout_.bytes(), MADV_HUGEPAGE);  // copies to and from sockets are faster
  mapped_ = backend::map_host_memory(host());
}

PipeEnd Arena::end(Traffic traffic, int peer) const {
  const Layout::Pipe pipe = layout_.pipe(traffic, peer);
  std::byte* data = (device_ ? device_ : mapped_).get() + kLineBytes;
  return {.here = mapped_.get() + pipe.control(0),
          .inbox = data + pipe.inbox(0, 0),
          .outbox = data + pipe.outbox(0, 0),
          .channel_pitch = pipe.channel_pitch(),
          .slot_pitch = pipe.slot_pitch};
}

std::array<Mailbox, Mailbox::kCount> Arena::mailboxes() const {
  std::array<Mailbox, Mailbox::kCount> all;
  for (std::uint32_t index = 0; index < all.size(); ++index) {
    std::byte* start = mapped_.get() + layout_.mailbox(index);
    all.at(index) = {reinterpret_cast<Mark*>(start + kLineBytes),
                     reinterpret_cast<const std::uint64_t*>(start), layout_.mailbox_capacity()};
  }
  return all;
}

}  // namespace tutti::ofi
