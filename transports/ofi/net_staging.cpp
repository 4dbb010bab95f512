#include "ofi/net_staging.hpp"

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
  std::size_t next = kScrap + kLineBytes;
  for (std::uint32_t channel = 0; channel < wide_.channels; ++channel) {
    const std::size_t pipes = (channel < narrow_.channels ? narrow_pipes : 0) + neighbours_.size();
    const Box box{next, std::bit_ceil(pipes * 2 * kRelayDepth + Mailbox::kSignals)};
    mailboxes_.push_back(box);
    next = box.entry(box.capacity);
  }
  narrow_.start = next;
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

std::vector<Mailbox> Arena::mailboxes() const {
  std::vector<Mailbox> all;
  for (const Layout::Box& box : layout_.mailboxes()) {
    all.push_back({reinterpret_cast<Mark*>(mapped_.get() + box.entry(0)),
                   reinterpret_cast<const std::uint64_t*>(mapped_.get() + box.taken), box.capacity,
                   reinterpret_cast<std::uint64_t*>(mapped_.get() + Layout::kArrived)});
  }
  return all;
}

}  // namespace tutti::ofi
