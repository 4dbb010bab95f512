// Chooses the ring order of the ranks of one machine.
#pragma once

#include <span>
#include <vector>

#include "topology/topology.hpp"

namespace tutti::topology {

/// Returns the ranks in ring order, starting at rank 0. `gpus` holds each rank's device index. Ranks on
/// one GPU, or on partitions of one GPU, are adjacent. The search optimizes the ring's worst step
/// first, then the sum of all steps. PCIe rates are ignored: an idle GPU slows its link, so two ranks
/// may see different rates.
std::vector<int> ring_order(const Topology& topology, std::span<const int> gpus);

}  // namespace tutti::topology
