// The entry points that need no communicator.

#include <rccl/rccl.h>
#include <tutti/comm.h>

#include <array>

#include "api/guard.hpp"
#include "settings/settings.hpp"

using namespace tutti::api;

ncclResult_t ncclGetVersion(int* version) {
  return guard(__func__, [&] { required(version, "version") = NCCL_VERSION_CODE; }, CallType::kQuery);
}

const char* tuttiGetBackend() { return TUTTI_BACKEND; }

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array<const char*, ncclNumResults> kPhrases{
      "no error",
      "the GPU runtime reported an error (ncclGetLastError says which)",
      "a system call failed (ncclGetLastError says which)",
      "internal error in Tutti (ncclGetLastError has details)",
      "invalid argument (ncclGetLastError says which)",
      "invalid usage (ncclGetLastError says why)",
      "another rank failed or went away",
      "the operation is still in progress",
      "timed out waiting for another rank"};
  const auto index = static_cast<unsigned>(result);
  return index < kPhrases.size() ? kPhrases.at(index) : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error(); }

void ncclResetDebugInit() {
  guard(__func__, [] { tutti::configure_log(tutti::read_settings().log); }, CallType::kQuery);
}
