// Builds a Topology from this machine or from an hwloc XML export.
#pragma once

#include <string>

#include "topology/topology.hpp"

namespace tutti::topology {

/// Reads the hwloc XML export at `path`. If `path` is empty, probes this machine through hwloc and KFD. The
/// result includes CPUs, memory and devices that this process may not use.
Topology discover(const std::string& path);

}  // namespace tutti::topology
