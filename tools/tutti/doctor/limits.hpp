// The doctor's timeouts. All grow with --seconds, so a user can tell a slow machine from one that hangs.
#pragma once

#include <algorithm>
#include <chrono>

namespace tutti::doctor {

using Seconds = std::chrono::duration<double>;

/// The limits of one check.
struct Limits {
  Seconds check;    ///< for the check's child process
  Seconds timeout;  ///< TUTTI_TIMEOUT
  Seconds peer;     ///< for a rank in another process to finish
  Seconds timing;   ///< the time budget of check_speed()
};

/// The limits for the next check, when `left` remains of `total`, the value of --seconds.
constexpr Limits limits_for(Seconds total, Seconds left) {
  const Seconds max_check = std::max(Seconds(60), total / 10);
  const Seconds check = std::min(max_check, left);
  return {.check = check, .timeout = max_check / 6, .peer = max_check / 3, .timing = check / 6};
}

}  // namespace tutti::doctor
