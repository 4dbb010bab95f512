// Where a Topology comes from.
#pragma once

#include <string>

#include "topology/topology.hpp"

namespace tutti::topology {

/// The machine in the hwloc XML export at `path`, or this machine, as hwloc and KFD show it, if `path` is
/// empty. It includes the parts that this process may not use.
Topology discover(const std::string& path);

}  // namespace tutti::topology
