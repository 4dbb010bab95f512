#include "settings/sources.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "support/files.hpp"
#include "support/text.hpp"

namespace tutti {
namespace {

constexpr std::size_t kMaxFileBytes = 1 << 20;
constexpr std::ptrdiff_t kMaxEntries = 1000;
constexpr int kMaxMistakesNamed = 10;

/// Strips the quotes and any trailing comment from a value. Returns nullopt if the quoting is malformed.
std::optional<std::string_view> bare_value(std::string_view text) {
  if (text.starts_with('"') || text.starts_with('\'')) {
    const std::size_t end = text.find(text[0], 1);
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view rest = trim(text.substr(end + 1));
    if (!rest.empty() && !rest.starts_with('#')) return std::nullopt;
    return trim(text.substr(1, end - 1));
  }
  if (text.starts_with('#')) return "";
  return trim(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));
}

void add_value(Sources& sources, std::string_view name, std::string_view text, std::string origin) {
  if (!text.empty())
    sources.values.try_emplace(std::string(name), Sources::Value{std::string(text), std::move(origin)});
}

void read_environment(Sources& sources) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    const std::size_t equals = line.find('=');
    const bool ours = line.starts_with("NCCL_") || line.starts_with("RCCL_") || line.starts_with("TUTTI_");
    if (!ours || equals == std::string_view::npos) continue;
    std::string_view text = trim(line.substr(equals + 1));
    // Launchers that read an env file leave its quotes in the values.
    if (text.starts_with('"') || text.starts_with('\'')) text = bare_value(text).value_or(text);
    add_value(sources, line.substr(0, equals), text, "environment");
  }
}

/// Returns false if the file cannot be read.
bool read_file(const std::string& path, Sources& sources) {
  std::optional<std::string> contents = read_start_of(path, kMaxFileBytes + 1);
  if (!contents) return false;
  if (contents->size() > kMaxFileBytes) {
    sources.warnings.push_back(fmt::format("{} is longer than 1 MiB, and is ignored", path));
  } else {
    read_configuration(std::move(*contents), path, sources);
  }
  return true;
}

std::string home_directory() {
  if (const char* home = std::getenv("HOME")) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

void read_configuration(std::string contents, std::string_view path, Sources& sources) {
  contents = as_ascii(std::move(contents));
  const auto lines = split(contents, contents.find('\n') != std::string::npos ? "\n" : "\r");
  const auto is_entry = [](std::string_view line) {
    return !line.empty() && !line.starts_with('#') && !line.starts_with(';');
  };
  if (std::ranges::count_if(lines, is_entry) > kMaxEntries) {
    sources.warnings.push_back(fmt::format("{} has more than {} entries, and is ignored", path, kMaxEntries));
    return;
  }
  int number = 0;
  int mistakes = 0;
  for (std::string_view line : lines) {
    ++number;
    if (!is_entry(line)) continue;
    const std::string origin = fmt::format("{}:{}", path, number);
    if (consume(line, "export ") || consume(line, "export\t")) line = trim(line);
    const std::size_t equals = line.find('=');
    const std::string_view name = trim(line.substr(0, equals));
    const bool named =
        equals != std::string_view::npos && !name.empty() && name.find(' ') == std::string_view::npos;
    if (const auto value = named ? bare_value(trim(line.substr(equals + 1))) : std::nullopt) {
      add_value(sources, upper_case(name), *value, origin);
    } else if (++mistakes <= kMaxMistakesNamed) {
      sources.warnings.push_back(fmt::format("{} is not NAME=VALUE, and is ignored", origin));
    }
  }
  if (mistakes > kMaxMistakesNamed)
    sources.warnings.push_back(fmt::format("{} has {} more such lines", path, mistakes - kMaxMistakesNamed));
}

Sources gather_sources() {
  Sources sources;
  read_environment(sources);
  if (const auto named = sources.values.find("NCCL_CONF_FILE"); named == sources.values.end()) {
    const std::string home = home_directory();
    for (const char* name : {"/.rccl.conf", "/.nccl.conf"}) read_file(home + name, sources);
  } else if (!read_file(named->second.text, sources)) {
    sources.warnings.push_back(fmt::format("cannot read NCCL_CONF_FILE, {}", named->second.text));
  }
  for (const char* path : {"/etc/rccl.conf", "/etc/nccl.conf"}) read_file(path, sources);
  return sources;
}

}  // namespace tutti
