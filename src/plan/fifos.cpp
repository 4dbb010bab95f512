#include "plan/fifos.hpp"

namespace tutti {

std::vector<PipeEnd> lay_pipes(const Machine& machine, int rank, std::span<std::byte* const> windows,
                               Inboxes inboxes) {
  const Placement& placement = machine.placement;
  const Geometry& geometry = machine.window();
  // On one host the only routed variant is the ring, in which a rank receives from just one other. No rank
  // sends itself messages through a pipe, so the ring borrows that entry.
  const auto entry = [&](Traffic traffic, int owner, int peer) {
    if (!machine.fabric) return traffic == Traffic::kMessages ? peer : owner;
    return static_cast<int>(traffic) * placement.most() + placement.index(peer);
  };

  std::vector<PipeEnd> ends(2 * windows.size());
  for (const Traffic traffic : {Traffic::kMessages, Traffic::kCollectives}) {
    for (const int peer : placement.ranks_on(placement.home(rank))) {
      std::byte* here = inboxes.from(peer, windows[rank] + geometry.pipe(entry(traffic, rank, peer)));
      std::byte* there = windows[peer] + geometry.pipe(entry(traffic, peer, rank));
      ends[static_cast<std::size_t>(traffic) * windows.size() + peer] = {
          .here = here,
          .there = there,
          .inbox = here + sizeof(PipeControl),
          .outbox = there + sizeof(PipeControl),
          .channel_pitch = geometry.channel_pitch(),
          .slot_pitch = geometry.slots().pipe};
    }
  }
  return ends;
}

}  // namespace tutti
