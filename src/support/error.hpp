// The library's only exception type. It becomes an ncclResult_t at the C API boundary.
#pragma once

#include <fmt/core.h>
#include <rccl/rccl.h>

#include <cerrno>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace tutti {

/// The message says what failed and, where possible, what to try.
class Error : public std::runtime_error {
 public:
  Error(ncclResult_t code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ncclResult_t code() const { return code_; }

  /// Converts the exception being handled to an Error. Call only in a catch block.
  static Error current() {
    try {
      throw;
    } catch (const Error& error) {
      return error;
    } catch (const std::bad_alloc&) {
      return *kOutOfMemory;
    } catch (const std::system_error& error) {
      return {ncclSystemError, error.what()};
    } catch (const std::exception& error) {
      return {ncclInternalError, error.what()};
    }
  }

 private:
  /// Preallocated, because copying an Error allocates nothing. Never destroyed, because threads may fail
  /// while the process exits.
  static const Error* const kOutOfMemory;

  ncclResult_t code_;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it must exist before memory runs out
inline const Error* const Error::kOutOfMemory = new Error(ncclSystemError, "out of host memory");

template <class... Args>
[[noreturn]] void fail(ncclResult_t code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// For a system call that has just failed: "cannot <action>: <errno's text>".
[[noreturn]] inline void fail_system(std::string_view action) {
  const int number = errno;
  fail(ncclSystemError, "cannot {}: {}", action, std::generic_category().message(number));
}

}  // namespace tutti
