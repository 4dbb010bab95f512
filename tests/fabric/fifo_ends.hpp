// What the kernels of two ranks on two hosts would use, for tests that take their place.
#pragma once

#include <array>
#include <vector>

#include "device/fifo.hpp"
#include "kernels/host/context.hpp"
#include "ofi/net_staging.hpp"

namespace tutti::test {

using CollectiveStep = PipeStep<HostContext, Traffic::kCollectives>;

inline Machine two_hosts() {
  return model_machine({.ranks = 2, .placement = Placement(std::array<Placement::Place, 2>{{{1}, {2}}})});
}

/// A rank's endpoint, with just the pipe for collectives to the other. Make it after the arena's relay, which
/// may drop the device memory.
struct PipeEnds {
  PipeEnds(const Machine& machine, int rank, const ofi::Arena& arena)
      : mailboxes(arena.mailboxes()),
        endpoint{
            .rank = rank, .geometry = machine.geometry, .ends = ends.data(), .mailboxes = mailboxes.data()} {
    ends.at(endpoint.pipe_index(Traffic::kCollectives, 1 - rank)) =
        arena.end(Traffic::kCollectives, 1 - rank);
  }

  std::vector<Mailbox> mailboxes;
  std::array<PipeEnd, 4> ends;
  Endpoint endpoint;
};

}  // namespace tutti::test
