// The order in which ranks pass data round a ring.
#pragma once

#include <span>
#include <vector>

#include "topology/topology.hpp"

namespace tutti::topology {

/// The ranks, from rank 0. `gpus` has each rank's GPU, and ranks that share one, or have partitions of one,
/// come together. The ring's worst step is as good as can be found, and then its others. PCIe rates play no
/// part: an idle GPU slows its link down, so two ranks may see different ones.
std::vector<int> ring_order(const Topology& topology, std::span<const int> gpus);

}  // namespace tutti::topology
