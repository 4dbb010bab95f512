// Planning the sends and receives that one rank has grouped.
#pragma once

#include <span>
#include <vector>

#include "device/work.hpp"
#include "plan/machine.hpp"
#include "plan/operation.hpp"

namespace tutti {

struct TransferLaunch {
  Transfers transfers;
  Grid grid;
  std::uint64_t bytes = 0;  ///< that it sends, receives and copies
};

/// Usually one launch. More messages than the backlog holds are split in an order on which all ranks
/// agree. Throws if the rank's sends to itself do not pair with its receives.
std::vector<TransferLaunch> plan_transfers(const Machine& machine, int rank,
                                           std::span<const Message> messages);

/// Predicts the time of these messages in microseconds.
double price_transfers(const Machine& machine, std::span<const Message> messages);

}  // namespace tutti
