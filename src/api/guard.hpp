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

/// Whether a failure of the call also fails the enclosing group. Queries are kHarmless.
enum class InGroup : std::uint8_t { kPoisons, kHarmless };

/// Keeps the message for ncclGetLastError, logs it, and returns the code.
ncclResult_t report(std::string_view function, const Error& error, InGroup effect) noexcept;

/// The latest message. It stays valid until the calling thread's next call.
const char* last_error() noexcept;

/// `body` returns void, ncclSuccess or ncclInProgress. Calls other than queries open a profiler range.
template <class Body>
ncclResult_t guard(const char* function, Body body, InGroup effect = InGroup::kPoisons) noexcept {
  std::optional<backend::Range> range;
  if (effect == InGroup::kPoisons) range.emplace(function);
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (...) {
    return report(function, Error::current(), effect);
  }
}

/// Dereferences an argument that must not be NULL.
template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ncclInvalidArgument, "{} is NULL", name);
  return *pointer;
}

}  // namespace tutti::api
