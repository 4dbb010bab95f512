#include "api/guard.hpp"

#include <fmt/format.h>

#include <array>
#include <mutex>

#include "comm/group.hpp"
#include "settings/settings.hpp"

namespace tutti::api {
namespace {

using Text = std::array<char, 1024>;  // fixed, so that running out of memory can be reported too

std::mutex latest_mutex;
Text latest_in_process{};
thread_local Text latest_in_thread{};

}  // namespace

ncclResult_t report(std::string_view function, const Error& error, CallType type) noexcept {
  try {
    Text text{};
    fmt::format_to_n(text.data(), text.size() - 1, "{}: {}", function, error.what());
    const bool repeated = std::exchange(latest_in_thread, text) == text;  // as when a watchdog polls
    {
      const std::scoped_lock lock(latest_mutex);
      latest_in_process = text;
    }
    if (type == CallType::kAction) group::mark_failed(Error(error.code(), text.data()));
    if (!repeated) {
      configure_log(read_settings().log);  // there may have been no communicator yet
      write_log(LogLevel::kWarn, LogSubsystem::kInit, text.data());
    }
  } catch (const std::exception&) {
    return ncclSystemError;
  }
  return error.code();
}

const char* last_error() noexcept {
  if (latest_in_thread[0] != '\0') return latest_in_thread.data();
  thread_local Text copy;
  const std::scoped_lock lock(latest_mutex);
  copy = latest_in_process;
  return copy.data();
}

}  // namespace tutti::api
