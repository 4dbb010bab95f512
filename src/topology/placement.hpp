// What a GPU should use of the rest of its machine.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "topology/topology.hpp"

namespace tutti::topology {

/// A device for each of `gpus`, or kNone if the machine has no NIC. Only the best class of NIC is used. Each
/// GPU gets one of those nearest to it, on the card that has the fewest so far.
std::vector<int> assign_nics(const Topology& topology, std::span<const int> gpus);

/// The id of the nearest NUMA node whose memory may be used. Nothing if it is not known where the GPU is.
std::optional<int> staging_node(const Topology& topology, int gpu);

/// Those of `allowed` that are nearest to the GPU, and so to its staging memory. Never none of them.
CpuSet proxy_cpus(const Topology& topology, int gpu, const CpuSet& allowed);

}  // namespace tutti::topology
