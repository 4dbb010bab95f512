// Messages for NCCL_DEBUG. They go to standard output, where NCCL's do, or to NCCL_DEBUG_FILE.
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

/// For the whole process.
void configure_log(const LogOptions& options);

[[nodiscard]] bool logs(LogLevel level, LogSubsystem subsystem = LogSubsystem::kInit);

/// Writes one line, whole, if it is wanted.
void write_log(LogLevel level, LogSubsystem subsystem, std::string_view message);

/// A warning that no setting can hide or send elsewhere.
void write_to_stderr(std::string_view message);

/// For a mistake in the user's settings: once in a process, to standard error if warnings are not logged.
void warn_once(const std::string& message);

}  // namespace tutti
