// Logging for NCCL_DEBUG. Messages go to standard output, as in NCCL, or to NCCL_DEBUG_FILE.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

enum class LogLevel : std::uint8_t { kNone, kVersion, kWarn, kInfo, kTrace };

/// What a message is about, for NCCL_DEBUG_SUBSYS.
enum class LogSubsystem : std::uint8_t { kInit, kCollectives, kMessages, kSettings, kRegistration };
using LogSubsystemSet = std::bitset<5>;

struct LogOptions {
  LogLevel level = LogLevel::kNone;
  LogSubsystemSet subsystems = LogSubsystemSet{}.set();  ///< for INFO and TRACE
  std::string file;                                      ///< with %h for the host and %p for the process
};

/// Applies to the whole process.
void configure_log(const LogOptions& options);

[[nodiscard]] bool logs(LogLevel level, LogSubsystem subsystem = LogSubsystem::kInit);

/// Writes one line atomically, if `level` and `subsystem` are enabled.
void write_log(LogLevel level, LogSubsystem subsystem, std::string_view message);

/// Writes a warning that no setting can suppress or redirect.
void write_to_stderr(std::string_view message);

/// Writes each distinct warning once per process: to the log if WARN is enabled, else to stderr.
void warn_once(const std::string& message);

}  // namespace tutti
