// Throwing errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace tutti::bert {

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Runs `body`, and puts `subject` before the message of anything that it throws.
template <class Body>
auto with_error_prefix(std::string_view subject, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    fail("{}: {}", subject, error.what());
  }
}

}  // namespace tutti::bert
