// Finding the stack cliff from launch times.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

namespace tutti::command {

/// Bisects for the highest stack limit at which launches are fast. Returns nothing if they are fast at all of
/// `limits`, which must ascend. `time(limit)` measures a launch. Past the cliff, launches take ten times
/// as long or more.
template <class Time>
std::optional<std::uint32_t> find_cliff(std::span<const std::uint32_t> limits, Time time) {
  std::uint32_t fast = limits.front();
  const double threshold = 3 * time(fast);
  const auto first_slow =
      std::ranges::find_if(limits, [&](std::uint32_t limit) { return time(limit) > threshold; });
  if (first_slow == limits.begin() || first_slow == limits.end()) return std::nullopt;
  fast = first_slow[-1];
  for (std::uint32_t slow = *first_slow; slow - fast > 1;) {
    const std::uint32_t middle = fast + (slow - fast) / 2;
    (time(middle) > threshold ? slow : fast) = middle;
  }
  return fast;
}

}  // namespace tutti::command
