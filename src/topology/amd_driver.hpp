// What AMD's driver knows of a machine and hwloc does not.
#pragma once

#include <span>

#include "topology/kfd.hpp"
#include "topology/topology.hpp"

namespace tutti::topology {

/// Adds the partitions, the GPUs that are not in the PCI tree, and the xGMI links. Devices are numbered anew.
void add_kfd_gpus(Topology& topology, std::span<const KfdGpu> gpus);

}  // namespace tutti::topology
