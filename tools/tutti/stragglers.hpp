// Finds the straggler. The rank that reaches a collective last waits least, so clocks
// need not be synchronized.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace tutti::command {

/// A summary of one rank's timeline. Times are in microseconds.
struct RankTrace {
  std::uint64_t launches = 0;
  std::uint64_t lost = 0;
  double waiting = 0;
  double moving = 0;
  std::optional<double> first;  ///< the start of the first launch
  double last = 0;              ///< the end of the last launch
  /// The wait in each collective, keyed by how often the numbering had restarted and
  /// by the collective's number.
  std::map<std::pair<int, std::uint64_t>, double> waits;
};

struct Lateness {
  std::uint64_t came_last = 0;
  double delay = 0;  ///< the other ranks' mean extra wait, summed over the collectives it came last in
};

struct StragglerReport {
  std::uint64_t collectives = 0;   ///< only those that all ranks have recorded
  std::vector<Lateness> lateness;  ///< by rank
  double span = 0;
  /// Set if one rank's delay is at least twice that of any other rank, and over a twentieth of `span`.
  std::optional<std::size_t> straggler;
};

StragglerReport find_straggler(const std::vector<RankTrace>& ranks);

}  // namespace tutti::command
