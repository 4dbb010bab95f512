// `tutti probe stack` for the host back end, where it does not apply.
#include <stdexcept>

#include "commands.hpp"

namespace tutti::command {

int probe_stack(int /*device*/) {
  throw std::runtime_error("the stack limit is a GPU's, and this is the host back end");
}

}  // namespace tutti::command
