// Where the pipes between the ranks of one host lie in their windows.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "layout/device_comm.hpp"
#include "plan/machine.hpp"

namespace tutti {

/// DeviceComm::fifo_ends for `rank`, with empty entries for ranks on other hosts. `staging` is by rank.
std::vector<FifoEnd> fill_fifo_ends(const MachineModel& machine, int rank,
                                    std::span<std::byte* const> staging, Inboxes inboxes = {});

}  // namespace tutti
