// Split, shrink and grow. Each function fills in the child's bootstrap handle and rank. It is collective over
// the parent's ranks that take part, and uses neither the parent's device state nor its remaining ranks.
#pragma once

#include <optional>
#include <span>
#include <stop_token>

#include "ranks/init_args.hpp"
#include "ranks/peer_table.hpp"

namespace tutti::child_comm {

/// False if this rank has no colour.
bool split(PeerTable& parent, std::optional<int> colour, int key, InitArgs& child,
           const std::stop_token& stop);

void shrink(PeerTable& parent, std::span<const int> excluded, InitArgs& child);

/// For the parent's ranks. At least one of them must have the handle that the new ranks were given.
void grow(PeerTable& parent, const std::optional<bootstrap::BootstrapHandle>& handle, InitArgs& child,
          const std::stop_token& stop);

}  // namespace tutti::child_comm
