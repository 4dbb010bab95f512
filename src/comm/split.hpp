// Communicators that are made from others. Each function fills in who meets where. It is collective over
// the ranks of the parent that take part, and uses neither the parent's device state nor its other ranks.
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

/// For the parent's members. At least one of them has the invitation that the newcomers were given.
void grow(PeerTable& parent, const std::optional<bootstrap::BootstrapHandle>& handle, InitArgs& child,
          const std::stop_token& stop);

}  // namespace tutti::child_comm
