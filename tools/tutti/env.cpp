// `tutti env`: lists every setting with its value and origin.
#include <fmt/core.h>

#include "commands.hpp"
#include "settings/settings.hpp"
#include "settings/tuning_file.hpp"
#include "support/error.hpp"

namespace tutti::command {

int env(bool explains) {
  const Sources sources = gather_sources();
  constexpr std::string_view kRow = "{:<24} {:<23} {}\n";
  fmt::print(kRow, "SETTING", "VALUE", "ORIGIN");
  for (const Setting& setting : all_settings()) {
    const auto found = sources.values.find(setting.name);
    const Sources::Value value =
        found != sources.values.end() ? found->second : Sources::Value{"-", "default"};
    fmt::print(kRow, setting.name, value.text, value.origin);
    if (explains) fmt::print("    {}\n    Accepts {}.\n", setting.meaning, setting.accepts);
  }

  Settings settings = read_settings(sources);
  try {
    if (!settings.tuning_file.empty()) read_tuning(settings.tuning_file);
  } catch (const Error& error) {
    settings.errors.emplace_back(error.what());
  }
  for (const std::string& note : settings.notes) fmt::print("note: {}\n", note);
  static_cast<void>(std::fflush(stdout));
  for (const std::string& warning : settings.warnings) fmt::print(stderr, "warning: {}\n", warning);
  for (const std::string& error : settings.errors) fmt::print(stderr, "error: {}\n", error);
  return settings.errors.empty() ? 0 : 1;
}

}  // namespace tutti::command
