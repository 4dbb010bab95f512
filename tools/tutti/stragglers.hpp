// Who keeps whom waiting. In a collective, the rank that comes last waits least; so no clocks need agree.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace tutti::command {

/// What one rank's timeline says. Times are in microseconds.
struct RankTrace {
  std::uint64_t launches = 0;
  std::uint64_t lost = 0;
  double waiting = 0;
  double moving = 0;
  std::optional<double> first;  ///< start
  double last = 0;              ///< end
  /// The wait in each collective, by its number, and by how often numbers had started afresh before it.
  std::map<std::pair<int, std::uint64_t>, double> waits;
};

struct Blame {
  std::uint64_t came_last = 0;
  double delay = 0;  ///< how much longer the others then waited, on average
};

struct Inquiry {
  std::uint64_t collectives = 0;  ///< that all ranks have recorded
  std::vector<Blame> blames;      ///< by rank
  double span = 0;
  /// Set if one rank has caused twice the delay of any other, and a twentieth of the span.
  std::optional<std::size_t> straggler;
};

Inquiry find_straggler(const std::vector<RankTrace>& ranks);

}  // namespace tutti::command
