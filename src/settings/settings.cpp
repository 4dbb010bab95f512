#include "settings/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace tutti {
namespace {

constexpr std::size_t kMaxQuoted = 200;  ///< of a name or a value in a message

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

/// Names are compared without their prefixes, so that the suggestion for TUTTI_DEBUG is NCCL_DEBUG.
std::string suggestion_for(std::string_view name) {
  const auto stem = [](std::string_view whole) { return whole.substr(whole.find('_') + 1); };
  const auto distance = [&](const Setting& setting) {
    return std::pair{edit_distance(stem(name).substr(0, kMaxQuoted), stem(setting.name)),
                     !setting.name.starts_with("TUTTI_")};
  };
  const Setting& nearest = *std::ranges::min_element(all_settings(), {}, distance);
  return distance(nearest).first <= 3 ? fmt::format("did you mean {}?", nearest.name)
                                      : "`tutti env` lists them";
}

/// RCCL runs with a bad value of any of its settings but these.
bool is_strict(std::string_view name) {
  return name.starts_with("TUTTI_") || name == "NCCL_ALGO" || name == "NCCL_PROTO" || name == "NCCL_COMM_ID";
}

bool is_an_integer_to_rccl(const Setting& setting) {
  const auto accepts = [&](std::string_view start) { return setting.accepts.starts_with(start); };
  return !is_strict(setting.name) &&
         (accepts("0 or 1") || accepts("a whole number") || accepts("bytes") || accepts("LOC"));
}

void apply_value(const Setting& setting, const Sources::Value& value, Settings& settings) {
  const auto message = [&](std::string_view outcome) {
    return fmt::format("{} is \"{:.{}}\" ({}){}; it accepts {}", setting.name, value.text, kMaxQuoted,
                       value.origin, outcome, setting.accepts);
  };
  // RCCL reads integers with strtoll: 0x10 is 16, 010 is 8, and whatever follows the digits is dropped.
  char* end = nullptr;
  errno = 0;
  const std::string number = std::to_string(std::strtoll(value.text.c_str(), &end, 0));
  const bool is_number = is_an_integer_to_rccl(setting) && errno == 0 && end != value.text.c_str();

  if (!setting.parse(is_number ? number : value.text, settings)) {
    (is_strict(setting.name) ? settings.errors : settings.warnings).push_back(message(""));
  } else if (is_number && *end != '\0') {
    settings.warnings.push_back(message(fmt::format(", which is read as {}, as by RCCL", number)));
  }
}

}  // namespace

Settings read_settings(const Sources& sources) {
  Settings settings{.warnings = sources.warnings};
  for (const Setting& setting : all_settings()) {
    if (const auto found = sources.values.find(setting.name); found != sources.values.end())
      apply_value(setting, found->second, settings);
  }
  for (const auto& [name, value] : sources.values) {
    if (std::ranges::find(all_settings(), name, &Setting::name) != all_settings().end()) continue;
    if (name.starts_with("TUTTI_")) {
      settings.warnings.push_back(fmt::format("{:.{}} ({}) is not a setting; {}", name, kMaxQuoted,
                                              value.origin, suggestion_for(name)));
    } else if (!name.starts_with("NCCL_TESTS_")) {  // the perf programs read those
      settings.notes.push_back(
          fmt::format("{:.{}} ({}) has no effect in Tutti", name, kMaxQuoted, value.origin));
    }
  }
  return settings;
}

void log_settings(const Settings& settings) {
  configure_log(settings.log);
  for (const std::string& warning : settings.warnings) warn_once(warning);
  for (const std::string& note : settings.notes) write_log(LogLevel::kInfo, LogSubsystem::kSettings, note);
}

}  // namespace tutti
