// Unsupported entry points, which exist only so that programs that link against them can load.

#include <rccl/later.h>

#include "api/guard.hpp"

namespace {

ncclResult_t refuse(const char* function, const char* reason,
                    tutti::api::CallType type = tutti::api::CallType::kAction) {
  return tutti::api::guard(function, [=] { throw tutti::Error(ncclInvalidUsage, reason); }, type);
}

constexpr const char* kNoMsccl =
    "Tutti does not run MSCCL programs, which RCCL has deprecated; call the collective itself";
constexpr const char* kNoDeviceApi = "Tutti does not have NCCL's device API; make the calls from the host";

ncclResult_t refuse_query(const char* function) {
  return refuse(function, kNoDeviceApi, tutti::api::CallType::kQuery);
}

}  // namespace

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config) {
  if (config == nullptr || config->mode == NCCL_ENCRYPTION_MODE_NONE) return ncclSuccess;
  return refuse(__func__, "Tutti does not encrypt its traffic; encrypt the network, or run without a key");
}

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

ncclResult_t ncclCommQueryProperties(ncclComm_t, ncclCommProperties*) { return refuse_query(__func__); }

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t, size_t, int, void**) { return refuse_query(__func__); }

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t, size_t, int, void**) { return refuse_query(__func__); }

ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t, size_t, void**) { return refuse_query(__func__); }

ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t, size_t, int, uint32_t*, size_t*) {
  return refuse_query(__func__);
}

ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t, size_t, uint32_t*, size_t*) {
  return refuse_query(__func__);
}

// NOLINTEND(readability-named-parameter)
