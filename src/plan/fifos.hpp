// Where the pipes between the ranks of one host lie in their windows.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "layout/device_comm.hpp"
#include "plan/machine.hpp"

namespace tutti {

/// Endpoint::ends for `rank`, with empty entries for ranks on other hosts. `windows` is by rank.
std::vector<PipeEnd> lay_pipes(const Machine& machine, int rank, std::span<std::byte* const> windows,
                               Inboxes inboxes = {});

}  // namespace tutti
