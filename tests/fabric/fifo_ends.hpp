// The device-side state of two ranks on two hosts, for tests that stand in for their kernels.
#pragma once

#include <array>
#include <vector>

#include "device/fifo.hpp"
#include "kernels/host/context.hpp"
#include "ofi/net_staging.hpp"

namespace tutti::test {

using CollectiveSlot = FifoSlot<HostContext, Traffic::kCollectives>;

inline MachineModel two_hosts() {
  return model_machine({.ranks = 2, .placement = Placement(std::array<Placement::Location, 2>{{{1}, {2}}})});
}

/// A rank's DeviceComm, with only the collective FIFO to the other rank. Construct it after the Relay of
/// `staging`, which may drop the staging's device memory.
struct FifoEnds {
  FifoEnds(const MachineModel& machine, int rank, const ofi::NetStaging& staging)
      : proxy_fifos(staging.proxy_fifos()),
        device_comm{.rank = rank,
                    .layout = machine.all_ranks_layout,
                    .fifo_ends = fifo_ends.data(),
                    .proxy_fifos = proxy_fifos.data()} {
    fifo_ends.at(device_comm.fifo_index(Traffic::kCollectives, 1 - rank)) =
        staging.end(Traffic::kCollectives, 1 - rank);
  }

  std::vector<ProxyFifo> proxy_fifos;
  std::array<FifoEnd, 4> fifo_ends;
  DeviceComm device_comm;
};

}  // namespace tutti::test
