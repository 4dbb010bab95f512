// How long the doctor waits. Every limit grows with --seconds, which tells a slow machine from one that
// hangs.
#pragma once

#include <algorithm>
#include <chrono>

namespace tutti::doctor {

using Seconds = std::chrono::duration<double>;

/// The limits of one check.
struct Limits {
  Seconds check;    ///< for its process
  Seconds timeout;  ///< TUTTI_TIMEOUT
  Seconds peer;     ///< for a rank in another process to finish
  Seconds timing;   ///< what the timed calls of `speed` aim to stay within
};

/// When `left` remains of the `total` of --seconds.
constexpr Limits limits_for(Seconds total, Seconds left) {
  const Seconds most = std::max(Seconds(60), total / 10);
  const Seconds check = std::min(most, left);
  return {.check = check, .timeout = most / 6, .peer = most / 3, .timing = check / 6};
}

}  // namespace tutti::doctor
