// Calling back into the application.
#pragma once

#include <string>
#include <string_view>

#include "api/guard.hpp"
#include "comm/group.hpp"

namespace tutti::api {

/// Runs `call()`, and throws its result unless that is ncclSuccess. If a Tutti call failed inside the
/// callback, the error carries that call's message.
template <class Callback>
void call_back(std::string_view name, Callback call) {
  const std::string earlier = last_error();
  const ncclResult_t result = call();
  if (group::is_open()) {
    group::discard();
    if (result == ncclSuccess) fail(ncclInvalidUsage, "{} left a group open", name);
  }
  if (result == ncclSuccess) return;
  fail(result, "{} failed: {}", name, earlier != last_error() ? last_error() : ncclGetErrorString(result));
}

}  // namespace tutti::api
