// The C boundary: turns exceptions into result codes, and keeps the message for ncclGetLastError.
#pragma once

#include <rccl/rccl.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "backend/ranges.hpp"
#include "support/error.hpp"

namespace tutti::api {

/// An action opens a profiler range, and its failure also fails the enclosing group. A query does neither.
enum class CallType : std::uint8_t { kAction, kQuery };

/// Keeps the message for ncclGetLastError, logs it, and returns the code.
ncclResult_t report(std::string_view function, const Error& error, CallType type) noexcept;

/// The latest message. It stays valid until the calling thread's next call.
const char* last_error() noexcept;

/// `body` returns void, ncclSuccess or ncclInProgress.
template <class Body>
ncclResult_t guard(const char* function, Body body, CallType type = CallType::kAction) noexcept {
  std::optional<backend::Range> range;
  if (type == CallType::kAction) range.emplace(function);
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (...) {
    return report(function, Error::current(), type);
  }
}

/// Dereferences an argument that must not be NULL.
template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ncclInvalidArgument, "{} is NULL", name);
  return *pointer;
}

}  // namespace tutti::api
