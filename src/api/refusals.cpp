// Unsupported entry points, which exist only so that programs that link against them can load.

#include <rccl/rccl.h>

#include "api/guard.hpp"

namespace {

ncclResult_t refuse(const char* function, const char* reason) {
  return tutti::api::guard(function, [=] { throw tutti::Error(ncclInvalidUsage, reason); });
}

constexpr const char* kNoMsccl =
    "Tutti does not run MSCCL programs, which RCCL has deprecated; call the collective itself";
constexpr const char* kNoDeviceApi = "Tutti does not have NCCL's device API; make the calls from the host";

}  // namespace

// NOLINTBEGIN(readability-named-parameter)

ncclResult_t mscclLoadAlgo(const char*, mscclAlgoHandle_t*, int) { return refuse(__func__, kNoMsccl); }

ncclResult_t mscclRunAlgo(const void*, const size_t[], const size_t[], void*, const size_t[], const size_t[],
                          size_t, ncclDataType_t, int, int, ncclRedOp_t, mscclAlgoHandle_t, ncclComm_t,
                          tuttiStream_t) {
  return refuse(__func__, kNoMsccl);
}

ncclResult_t mscclUnloadAlgo(mscclAlgoHandle_t) { return refuse(__func__, kNoMsccl); }

ncclResult_t ncclDevCommCreate(ncclComm_t, const ncclDevCommRequirements*, ncclDevComm*) {
  return refuse(__func__, kNoDeviceApi);
}

ncclResult_t ncclDevCommDestroy(ncclComm_t, const ncclDevComm*) { return refuse(__func__, kNoDeviceApi); }

// NOLINTEND(readability-named-parameter)
