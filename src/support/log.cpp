#include "support/log.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <set>
#include <system_error>

#include "support/process.hpp"

namespace tutti {
namespace {

std::atomic<LogLevel> enabled_level{LogLevel::kNone};
std::atomic<unsigned long> enabled_subsystems{0};

struct Destination {
  /// Never destroyed: threads may log while the process exits.
  static Destination& instance() {
    static auto* destination = new Destination;
    return *destination;
  }

  std::mutex mutex;
  std::string path;
  std::FILE* file = nullptr;
  std::set<std::string> warnings;
};

std::string expand(std::string_view pattern) {
  std::string path;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view code = pattern.substr(i, 2);
    const bool special = code == "%h" || code == "%p" || code == "%%";
    if (code == "%h") path += host_name();
    if (code == "%p") path += std::to_string(getpid());
    if (code == "%%" || !special) path += pattern[i];
    if (special) ++i;
  }
  return path;
}

void put_line(std::FILE* file, LogLevel level, std::string_view message) {
  const std::string line = fmt::format("{}:{} Tutti {} {}\n", host_name(), getpid(),
                                       level == LogLevel::kWarn ? "WARN" : "INFO", message);
  // Write errors are ignored: a closed output must not fail a collective.
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), file));
  static_cast<void>(std::fflush(file));
}

/// Returns errno if the file cannot be opened, else 0.
int redirect(const std::string& path) {
  Destination& destination = Destination::instance();
  const std::scoped_lock lock(destination.mutex);
  if (path == destination.path) return 0;
  if (destination.file != nullptr) static_cast<void>(std::fclose(destination.file));
  destination.path = path;
  // Append, because ranks may share the file.
  destination.file = path.empty() ? nullptr : std::fopen(path.c_str(), "ae");
  return path.empty() || destination.file != nullptr ? 0 : errno;
}

}  // namespace

void configure_log(const LogOptions& options) {
  enabled_level = options.level;
  enabled_subsystems = options.subsystems.to_ulong();
  const std::string path = options.level == LogLevel::kNone ? "" : expand(options.file);
  if (const int error = redirect(path); error != 0) {
    warn_once(
        fmt::format("cannot write NCCL_DEBUG_FILE, {}: {}", path, std::generic_category().message(error)));
  }
}

bool logs(LogLevel level, LogSubsystem subsystem) {
  if (level > enabled_level.load(std::memory_order_relaxed)) return false;
  return level < LogLevel::kInfo || LogSubsystemSet(enabled_subsystems)[static_cast<std::size_t>(subsystem)];
}

void write_log(LogLevel level, LogSubsystem subsystem, std::string_view message) {
  if (!logs(level, subsystem)) return;
  Destination& destination = Destination::instance();
  const std::scoped_lock lock(destination.mutex);
  put_line(destination.file != nullptr ? destination.file : stdout, level, message);
}

void write_to_stderr(std::string_view message) {
  const std::scoped_lock lock(Destination::instance().mutex);
  put_line(stderr, LogLevel::kWarn, message);
}

void warn_once(const std::string& message) {
  Destination& destination = Destination::instance();
  const std::scoped_lock lock(destination.mutex);
  if (!destination.warnings.insert(message).second) return;
  std::FILE* log = destination.file != nullptr ? destination.file : stdout;
  put_line(logs(LogLevel::kWarn) ? log : stderr, LogLevel::kWarn, message);
}

}  // namespace tutti
