// What each fuzz target defines. A crash, a sanitizer's report or an exception that escapes is a finding.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::fuzz {

/// Inputs that the parser accepts, from which the search starts.
std::vector<std::string> seeds();

/// Whether the parser accepts `input`.
bool parse(std::string_view input);

inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

}  // namespace tutti::fuzz
