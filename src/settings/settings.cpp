#include "settings/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace tutti {
namespace {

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
    return std::pair{edit_distance(stem(name), stem(setting.name)), !setting.name.starts_with("TUTTI_")};
  };
  const Setting& nearest = *std::ranges::min_element(all_settings(), {}, distance);
  return distance(nearest).first <= 3 ? fmt::format("did you mean {}?", nearest.name)
                                      : "`tutti env` lists them";
}

/// A bad value for one of these settings is only a warning: they concern logging, or are hints about paths
/// that the job may never use.
bool is_optional(std::string_view name) {
  return name.starts_with("NCCL_DEBUG") || name.starts_with("NCCL_IB_") || name == "NCCL_NET_GDR_LEVEL" ||
         name == "NCCL_SOCKET_NTHREADS" || name == "NCCL_P2P_LEVEL" || name == "NCCL_LOCAL_REGISTER" ||
         name == "NCCL_GRAPH_MIXING_SUPPORT";
}

}  // namespace

Settings read_settings(const Sources& sources) {
  Settings settings{.warnings = sources.warnings};
  for (const Setting& setting : all_settings()) {
    const auto found = sources.values.find(setting.name);
    if (found == sources.values.end() || setting.parse(found->second.text, settings)) continue;
    const auto& [text, origin] = found->second;
    (is_optional(setting.name) ? settings.warnings : settings.errors)
        .push_back(
            fmt::format("{} is \"{}\" ({}); it accepts {}", setting.name, text, origin, setting.accepts));
  }
  for (const auto& [name, value] : sources.values) {
    if (std::ranges::find(all_settings(), name, &Setting::name) != all_settings().end()) continue;
    if (name.starts_with("TUTTI_")) {
      settings.warnings.push_back(
          fmt::format("{} ({}) is not a setting; {}", name, value.origin, suggestion_for(name)));
    } else {
      settings.notes.push_back(fmt::format("{} ({}) has no effect in Tutti", name, value.origin));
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
