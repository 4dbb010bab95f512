// The topo subcommand.
#pragma once

#include <cstdint>
#include <vector>

namespace tutti::command {

enum class TopoFormat : std::uint8_t { kText, kDot };

/// Shows the machine, and what ranks on `gpus` should use of it. With no `gpus`, each GPU has one rank.
int topo(std::vector<int> gpus, TopoFormat format);

}  // namespace tutti::command
