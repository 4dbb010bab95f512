// The topo subcommand.
#pragma once

#include <cstdint>
#include <vector>

#include "topology/topology.hpp"

namespace tutti::command {

/// `gpus`, once it has checked them, or all of the machine's if there are none.
std::vector<int> choose_gpus(const topology::Topology& machine, const std::vector<int>& gpus);

enum class TopoFormat : std::uint8_t { kText, kDot };

/// Shows the machine, and what ranks on `gpus` should use of it. With no `gpus`, each GPU has one rank.
int topo(const std::vector<int>& gpus, TopoFormat format);

}  // namespace tutti::command
