// Callbacks from the fabric transport to its communicator.
#pragma once

#include <cstddef>
#include <functional>

#include "support/error.hpp"

namespace tutti::ofi {

/// The callbacks may run on any thread.
struct Callbacks {
  std::function<void(const Error&)> fail;
  std::function<bool()> is_aborted;            ///< if true, pending sends may be dropped
  std::function<void(std::size_t)> connected;  ///< reports the number of peers so far
  /// Whether a rank's process answers over the bootstrap network. May block for a second.
  std::function<bool(int)> is_running;
};

}  // namespace tutti::ofi
