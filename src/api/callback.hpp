// Calling back into the application.
#pragma once

#include <string>
#include <string_view>

#include "api/guard.hpp"
#include "comm/group.hpp"

namespace tutti::api {

/// Throws the code that `call()` returns, with the message of a call of ours that failed in it, if one did.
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
