// Computes where the FIFOs between the ranks of one host lie in their staging buffers.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "layout/device_comm.hpp"
#include "plan/machine.hpp"

namespace tutti {

/// Builds DeviceComm::fifo_ends for `rank`. Entries for ranks on other hosts stay empty. `staging`
/// is indexed by rank.
std::vector<FifoEnd> fill_fifo_ends(const MachineModel& machine, int rank,
                                    std::span<std::byte* const> staging, Inboxes inboxes = {});

}  // namespace tutti
