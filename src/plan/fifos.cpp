#include "plan/fifos.hpp"

namespace tutti {

std::vector<FifoEnd> fill_fifo_ends(const MachineModel& machine, int rank,
                                    std::span<std::byte* const> staging, Inboxes inboxes) {
  const Placement& placement = machine.placement;
  const StagingLayout& layout = machine.neighbour_layout();
  // On one host, staging has one FIFO for each rank. FIFO p carries messages from rank p. The owner's own
  // FIFO is free, so it carries the ring, which has only one sender.
  const auto entry = [&](Traffic traffic, int owner, int peer) {
    if (!machine.fabric) return traffic == Traffic::kMessages ? peer : owner;
    return static_cast<int>(traffic) * placement.max_local_ranks() + placement.local_rank(peer);
  };

  std::vector<FifoEnd> fifo_ends(2 * staging.size());
  for (const Traffic traffic : {Traffic::kMessages, Traffic::kCollectives}) {
    for (const int peer : placement.ranks_on(placement.host_of(rank))) {
      std::byte* local = inboxes.from(peer, staging[rank] + layout.fifo(entry(traffic, rank, peer)));
      std::byte* remote = staging[peer] + layout.fifo(entry(traffic, peer, rank));
      fifo_ends[static_cast<std::size_t>(traffic) * staging.size() + peer] = {
          .local = local,
          .remote = remote,
          .inbox = local + sizeof(FifoControl),
          .outbox = remote + sizeof(FifoControl),
          .channel_pitch = layout.channel_pitch(),
          .slot_pitch = layout.slots().fifo};
    }
  }
  return fifo_ends;
}

}  // namespace tutti
