// Plans the launches for the sends and receives of one rank's group.
#pragma once

#include <span>
#include <vector>

#include "layout/work.hpp"
#include "plan/machine.hpp"
#include "plan/operation.hpp"

namespace tutti {

struct TransferLaunch {
  Transfers transfers;
  Grid grid;
  std::uint64_t bytes = 0;  ///< of the transfers that complete in this stage
};

/// Splits the messages into pieces. Throws if the rank's sends to itself do not match its receives.
std::vector<Transfer> make_transfers(const MachineModel& machine, int rank,
                                     std::span<const Message> messages);

/// The device memory needed for a backlog of `transfers` entries.
std::size_t backlog_bytes(const MachineModel& machine, std::size_t transfers);

/// The launches for one stage: any that upload the backlog, then one that runs the transfers.
std::vector<TransferLaunch> plan_transfers(const MachineModel& machine, std::span<const Transfer> transfers,
                                           TransferStage stage, std::byte* backlog);

/// Predicts the time of these messages in microseconds.
double predict_transfers_time(const MachineModel& machine, std::span<const Message> messages);

}  // namespace tutti
