/** @file
 * Functions of NCCL and RCCL 2.29 to 2.32 that rccl.h leaves out. Programs that were built with those
 * versions' headers, such as PyTorch, bind them. Valid as C and as C++.
 */
#ifndef TUTTI_LATER_H_
#define TUTTI_LATER_H_

#include "rccl.h"

/* NOLINTBEGIN(modernize-*): this is C */

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Collectives with options for one call. With a NULL `config`, each is the plain collective. ---- */

/** Start from NCCL_COLLCONFIG_INITIALIZER. It must be the same on all ranks. Fields without a comment are
 * accepted and have no effect. */
typedef struct ncclCollConfig_v23200 {
  size_t size;          /**< set by the initializer */
  unsigned int magic;   /**< set by the initializer */
  unsigned int version; /**< set by the initializer */
  struct ncclConfigExt* ext;
  int minCTAs;
  int maxCTAs; /**< the most blocks for an all-reduce, all-gather or reduce-scatter */
  int nvlsCTAs;
  int cgaClusterSize;
  const char* algSelection; /**< gives a warning; Tutti's planner chooses */
  int forceAlgSelection;
  int CTAPolicy;
  uint64_t userProfilerTag;
  void* launchCompletionEvent; /**< must be NULL */
} ncclCollConfig_t;

/* clang-format off */
#define NCCL_COLLCONFIG_INITIALIZER                                                           \
  {sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_CONFIG_UNDEF_PTR,        \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_PTR, 1, NCCL_CONFIG_UNDEF_INT, 0, NCCL_CONFIG_UNDEF_PTR}
/* clang-format on */

ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                 ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream,
                                 const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                              ncclRedOp_t op, int root, ncclComm_t comm, tuttiStream_t stream,
                              const ncclCollConfig_t* config);
ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                 int root, ncclComm_t comm, tuttiStream_t stream,
                                 const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t recvcount,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     tuttiStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t sendcount,
                                 ncclDataType_t datatype, ncclComm_t comm, tuttiStream_t stream,
                                 const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                              int root, ncclComm_t comm, tuttiStream_t stream,
                              const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, int root, ncclComm_t comm, tuttiStream_t stream,
                               const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                ncclComm_t comm, tuttiStream_t stream, const ncclCollConfig_t* config);

/* ---- Encryption ---- */

#define NCCL_ENCRYPTION_MODE_NONE 0
#define NCCL_ENCRYPTION_MODE_PSK 1

typedef struct ncclEncryptionConfig_v23200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int mode;
  const char* psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER \
  {sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, NULL}

/** Tutti does not encrypt. It accepts NULL and NCCL_ENCRYPTION_MODE_NONE; any other mode is ncclInvalidUsage.
 */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config);

/* ---- Queries of NCCL's device API. They return ncclInvalidUsage, and do not fail an open group. ---- */

struct ncclCommProperties;
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, struct ncclCommProperties* properties);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void** pointer);
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsaRank, void** pointer);
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void** pointer);
ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, uint32_t* leId,
                                     size_t* leOffset);
ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, size_t offset, uint32_t* leId,
                                         size_t* leOffset);

/* Aliases for profilers, as in twins.h. The build reads this list. */
#define TUTTI_TWIN(function) extern __typeof__(function) p##function

TUTTI_TWIN(ncclAllGatherConfig);
TUTTI_TWIN(ncclAllReduceConfig);
TUTTI_TWIN(ncclAlltoAllConfig);
TUTTI_TWIN(ncclBroadcastConfig);
TUTTI_TWIN(ncclCommQueryProperties);
TUTTI_TWIN(ncclGatherConfig);
TUTTI_TWIN(ncclGetLsaDevicePointer);
TUTTI_TWIN(ncclGetLsaMultimemDevicePointer);
TUTTI_TWIN(ncclGetMultimemDeviceLeInfo);
TUTTI_TWIN(ncclGetPeerDeviceLeInfo);
TUTTI_TWIN(ncclGetPeerDevicePointer);
TUTTI_TWIN(ncclReduceConfig);
TUTTI_TWIN(ncclReduceScatterConfig);
TUTTI_TWIN(ncclScatterConfig);
TUTTI_TWIN(ncclSetEncryption);

#undef TUTTI_TWIN

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* TUTTI_LATER_H_ */
