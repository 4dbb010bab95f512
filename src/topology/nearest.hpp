// Chooses the NIC, NUMA node and CPUs for a GPU.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topology/topology.hpp"

namespace tutti::topology {

/// Returns a NIC's device index for each of `gpus`, or kNone if the machine has no NIC. Only the best class
/// of NIC is used. Among its nearest NICs, each GPU gets one on the card with the fewest GPUs so far.
/// Unless `allowed` is empty, only NICs at those PCI addresses count.
std::vector<int> assign_nics(const Topology& topology, std::span<const int> gpus,
                             std::span<const std::string> allowed = {});

/// The id of the nearest NUMA node whose memory may be used; nullopt if the GPU's location is unknown.
std::optional<int> staging_node(const Topology& topology, int gpu);

/// The CPUs in `allowed` nearest to the GPU, and so to its staging memory. Falls back to all of `allowed`.
CpuSet proxy_cpus(const Topology& topology, int gpu, const CpuSet& allowed);

}  // namespace tutti::topology
