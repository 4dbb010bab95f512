// Planning the sends and receives that one rank has grouped.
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
  std::uint64_t bytes = 0;  ///< that it sends, receives and copies
};

/// Cuts the messages into pieces. Throws if the rank's sends to itself do not pair with its receives.
std::vector<Transfer> cut_transfers(const MachineModel& machine, int rank, std::span<const Message> messages);

/// The device memory that so many transfers need as their backlog.
std::size_t backlog_bytes(const MachineModel& machine, std::size_t transfers);

/// The launches for one stage. That is one, but for those that file the backlog.
std::vector<TransferLaunch> plan_transfers(const MachineModel& machine, std::span<const Transfer> transfers,
                                           TransferStage stage, std::byte* backlog);

/// Predicts the time of these messages in microseconds.
double predict_transfers_time(const MachineModel& machine, std::span<const Message> messages);

}  // namespace tutti
