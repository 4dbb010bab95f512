// Communicators that are made from others. Each function fills in who meets where. It is collective over
// the ranks of the parent that take part, and uses neither the parent's device state nor its other ranks.
#pragma once

#include <optional>
#include <span>
#include <stop_token>

#include "ranks/init_args.hpp"
#include "ranks/peer_table.hpp"

namespace tutti::lineage {

/// False if this rank has no colour.
bool split(Company& parent, std::optional<int> colour, int key, Application& child,
           const std::stop_token& stop);

void shrink(Company& parent, std::span<const int> excluded, Application& child);

/// For the parent's members. At least one of them has the invitation that the newcomers were given.
void grow(Company& parent, const std::optional<bootstrap::Invitation>& invitation, Application& child,
          const std::stop_token& stop);

}  // namespace tutti::lineage
