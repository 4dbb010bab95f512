// What the fabric tells and asks its communicator.
#pragma once

#include <cstddef>
#include <functional>

#include "support/error.hpp"

namespace tutti::ofi {

/// They may be called on any thread.
struct Callbacks {
  std::function<void(const Error&)> fail;
  std::function<bool()> is_aborted;            ///< so that nothing more need be delivered
  std::function<void(std::size_t)> connected;  ///< with so many ranks by now
};

}  // namespace tutti::ofi
