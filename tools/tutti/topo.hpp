// `tutti topo`: shows the machine's topology and the placement of ranks on it.
#pragma once

#include <cstdint>
#include <vector>

#include "topology/topology.hpp"

namespace tutti::command {

/// Validates and returns `gpus`. If `gpus` is empty, returns all visible GPUs of `machine`.
std::vector<int> choose_gpus(const topology::Topology& machine, const std::vector<int>& gpus);

enum class TopoFormat : std::uint8_t { kText, kDot };

/// Shows the machine, and the NIC, NUMA node and CPUs of ranks on `gpus`. Empty `gpus` means
/// one rank per GPU.
int topo(const std::vector<int>& gpus, TopoFormat format);

}  // namespace tutti::command
