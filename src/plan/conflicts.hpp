// Finds the calls of a group that use the same memory.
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
  std::size_t communicator = 0;  ///< its index among the group's
  std::uint64_t job = 0;
  int rank = 0;
  int ranks = 1;
  const void* stream = nullptr;
  std::vector<std::span<std::byte>>
      windows{};  ///< for a wait for signals: what the puts before them may write
};

/// Two calls, by index, of which one writes what the other reads or writes.
struct Conflict {
  std::size_t later;
  std::size_t earlier;
  bool earlier_writes;

  auto operator<=>(const Conflict&) const = default;
};

/// In order. It leaves out calls whose order nothing promises, which have neither communicator nor stream in
/// common, or are of different ranks of one job. And it leaves out collectives of one communicator, which run
/// in order anyway.
std::vector<Conflict> find_conflicts(std::span<const GroupedCall> calls);

}  // namespace tutti
