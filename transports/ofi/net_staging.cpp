#include "ofi/net_staging.hpp"

#include <algorithm>
#include <bit>

#include "support/affinity.hpp"
#include "support/pages.hpp"

namespace tutti::ofi {

NetLayout::NetLayout(const MachineModel& machine, int rank)
    : placement_(machine.placement),
      host_index_(placement_.host_of(rank)),
      neighbours_(placement_.neighbours(rank)) {
  const auto fifo_for = [](const StagingLayout& layout) {
    return Fifo{0, layout.channels(), kCacheLineBytes + layout.slots().fifo};
  };
  narrow_ = fifo_for(machine.base_layout);
  wide_ = fifo_for(machine.neighbour_layout());

  // Each slot has at most two entries in the proxy FIFO: one piece and one credit.
  const std::size_t narrow_fifos = 2 * (placement_.ranks() - placement_.ranks_on(host_index_).size());
  std::size_t next = kCacheLineBytes;
  for (std::uint32_t channel = 0; channel < wide_.channels; ++channel) {
    const std::size_t num_fifos = (channel < narrow_.channels ? narrow_fifos : 0) + neighbours_.size();
    const ProxyFifoLayout fifo_layout{
        next, std::bit_ceil(num_fifos * 2 * kNetFifoDepth + ProxyFifo::kMaxSignalsAndQueries)};
    proxy_fifos_.push_back(fifo_layout);
    next = fifo_layout.entry(fifo_layout.capacity);
  }
  narrow_.start = next;
  wide_.start = narrow_.start + narrow_fifos * narrow_.bytes();
}

NetLayout::Fifo NetLayout::fifo(Traffic traffic, int peer) const {
  const auto neighbour = std::ranges::find(neighbours_, peer);
  const bool wide = traffic == Traffic::kCollectives && neighbour != neighbours_.end();
  const std::size_t skipped_ranks =
      placement_.host_of(peer) > host_index_ ? placement_.ranks_on(host_index_).size() : 0;
  const std::size_t remote_index = placement_.ring_index(peer) - skipped_ranks;
  Fifo found = wide ? wide_ : narrow_;
  found.start += found.bytes() * (wide ? neighbour - neighbours_.begin()
                                       : 2 * remote_index + static_cast<std::size_t>(traffic));
  return found;
}

NetStaging::NetStaging(const MachineModel& machine, int rank, std::optional<int> numa_node)
    : layout_(machine, rank), host_(allocate_pages(layout_.bytes())) {
  prefer_numa_node(host(), numa_node);
  // Copies to and from sockets are faster. A CPU's staging is not pinned, and takes only the pages that it
  // uses.
  if (machine.interconnect != Interconnect::kCpuMemory) madvise(host_.get(), layout_.bytes(), MADV_HUGEPAGE);
  mapped_ = backend::map_host_memory(host());
}

FifoEnd NetStaging::end(Traffic traffic, int peer) const {
  const NetLayout::Fifo fifo = layout_.fifo(traffic, peer);
  std::byte* data = (device_ ? device_.get() : mapped_.get()) + kCacheLineBytes;
  return {.local = mapped_.get() + fifo.control(0),
          .inbox = data + fifo.inbox(0, 0),
          .outbox = data + fifo.outbox(0, 0),
          .channel_pitch = fifo.channel_pitch(),
          .slot_pitch = fifo.slot_pitch};
}

std::vector<ProxyFifo> NetStaging::proxy_fifos() const {
  std::vector<ProxyFifo> all;
  for (const NetLayout::ProxyFifoLayout& fifo_layout : layout_.proxy_fifos()) {
    all.push_back({reinterpret_cast<ReadyFlag*>(mapped_.get() + fifo_layout.entry(0)),
                   reinterpret_cast<const std::uint64_t*>(mapped_.get() + fifo_layout.taken),
                   fifo_layout.capacity,
                   reinterpret_cast<std::uint64_t*>(mapped_.get() + NetLayout::kArrived)});
  }
  return all;
}

}  // namespace tutti::ofi
