// Finds the calls of a group whose buffers overlap.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/operation.hpp"

namespace tutti {

struct GroupedCall {
  const Operation* operation = nullptr;
  std::size_t communicator = 0;  ///< index among the group's communicators
  std::uint64_t comm_hash = 0;   ///< the same for all ranks of a communicator
  int rank = 0;
  int ranks = 1;
  const void* stream = nullptr;
  /// For a wait for signals: the registered windows, which peers' puts may write before signalling.
  std::vector<std::span<std::byte>> windows{};
};

/// Two calls, by index. One of them writes memory that the other reads or writes.
struct Conflict {
  std::size_t later;
  std::size_t earlier;
  bool earlier_writes;

  auto operator<=>(const Conflict&) const = default;
};

/// Returns the conflicts, sorted. Omits pairs with no guaranteed order: calls that share neither a
/// communicator nor a stream, and calls by different ranks of one communicator. Also omits pairs of
/// collectives on one communicator, which always run in order.
std::vector<Conflict> find_conflicts(std::span<const GroupedCall> calls);

}  // namespace tutti
