// Command-line parsing that the perf programs share.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tutti::perf {

/// "8", "1.5K", "256M", "2GiB": powers of 1024, in any letter case.
inline std::size_t parse_size(const std::string& flag, const std::string& text) {
  char* end = nullptr;
  double size = std::strtod(text.c_str(), &end);
  const std::string unit = CLI::detail::to_lower(end);
  const std::size_t power = unit.empty() ? std::string::npos : std::string("kmgt").find(unit[0]);
  const std::string rest = power == std::string::npos ? unit : unit.substr(1);
  if (power != std::string::npos) size = std::ldexp(size, 10 * static_cast<int>(power + 1));
  if (end == text.c_str() || !(size >= 0 && size < 1e15) || !(rest.empty() || rest == "b" || rest == "ib")) {
    throw CLI::ValidationError(flag, fmt::format("\"{}\" is not a size such as 8, 64K or 1.5G", text));
  }
  return static_cast<std::size_t>(size);
}

/// The enum values that `text` names: one, or all.
template <class Enum>
std::vector<Enum> parse_choice(const std::string& flag, const std::string& text,
                               std::span<const std::string_view> names) {
  std::string wanted = CLI::detail::to_lower(text);
  if (wanted.starts_with("f8")) wanted.replace(0, 2, "fp8_");  // nccl-tests' spelling
  std::vector<Enum> chosen;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (wanted == names[i] || wanted == "all") chosen.push_back(static_cast<Enum>(i));
  }
  if (chosen.empty()) {
    throw CLI::ValidationError(flag,
                               fmt::format("\"{}\" is not all or one of {}", text, fmt::join(names, ", ")));
  }
  return chosen;
}

/// Returns an exit code after --help or an error, and nothing otherwise. Prints only if `prints_messages`.
inline std::optional<int> parse_flags(CLI::App& app, int argc, char** argv, bool prints_messages) {
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (prints_messages) app.exit(error);
    return error.get_exit_code() == 0 ? 0 : 2;
  }
}

}  // namespace tutti::perf
