// Adds to a Topology what AMD's driver (KFD) reports and hwloc does not.
#pragma once

#include <span>

#include "topology/kfd.hpp"
#include "topology/topology.hpp"

namespace tutti::topology {

/// Adds GPU partitions, GPUs that are missing from the PCI tree, and xGMI links. Renumbers the devices.
void add_kfd_gpus(Topology& topology, std::span<const KfdGpu> gpus);

}  // namespace tutti::topology
