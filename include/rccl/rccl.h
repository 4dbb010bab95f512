/** @file
 * Tutti's implementation of the RCCL and NCCL C API. Valid as C and as C++.
 *
 * Counts are in elements. P is the number of ranks and r the caller's rank. Communication calls are
 * queued on a stream; all ranks of a communicator must make the same collective calls in the same order.
 * A call that returns ncclInvalidArgument has touched no buffer and leaves its communicator usable.
 */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "../tutti/backend.h"

/* Programs count on getting the narrow float types from this header. */
#if TUTTI_BACKEND_NVIDIA && defined(__cplusplus)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#elif TUTTI_BACKEND_AMD && defined(__HIP__)
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#endif

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C */

/** The NCCL version that Tutti reports; functions of later versions are declared too. From 2.28 on, programs
 * expect NCCL's device API as well. Tutti's own version is TUTTI_VERSION. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 27
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))
#define NCCL_VERSION_CODE NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)

#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1
#define RCCL_ALLREDUCE_WITH_BIAS 1
#define RCCL_SUSPEND_RESUME 1

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types ---- */

typedef struct ncclComm* ncclComm_t;
#define NCCL_COMM_NULL NULL

/** A buffer on every rank, made by ncclCommWindowRegister. */
typedef struct ncclWindow_vidmem* ncclWindow_t;

#define NCCL_UNIQUE_ID_BYTES 128
/** Names a communicator that is about to be made. Whoever holds it can join. */
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1, /**< the GPU runtime refused a call */
  ncclSystemError = 2,        /**< the operating system refused a call */
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5, /**< calls that are each valid do not fit together */
  ncclRemoteError = 6,  /**< another rank failed or went away */
  ncclInProgress = 7,
  ncclTimeout = 8, /**< a wait outlasted TUTTI_TIMEOUT */
  ncclNumResults = 9
} ncclResult_t;

typedef enum {
  ncclInt8 = 0,
  ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclHalf = 6,
  ncclFloat32 = 7,
  ncclFloat = 7,
  ncclFloat64 = 8,
  ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFp8E4M3 = 10,
  ncclFloat8e5m2 = 11,
  ncclFp8E5M2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

/** Values from ncclNumOps up come from ncclRedOpCreatePreMulSum. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum {
  ncclScalarDevice = 0,       /**< read from device memory each time the collective runs */
  ncclScalarHostImmediate = 1 /**< read from host memory when the operator is made */
} ncclScalarResidence_t;

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0F)

#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

/** Start from NCCL_CONFIG_INITIALIZER. Fields without a comment are accepted and have no effect. */
typedef struct ncclConfig_v23000 {
  size_t size;          /**< set by the initializer */
  unsigned int magic;   /**< set by the initializer */
  unsigned int version; /**< set by the initializer */
  int blocking;         /**< with 0, calls that wait for other ranks return ncclInProgress */
  int cgaClusterSize;
  int minCTAs; /**< lets kernels use at least this many blocks, where the device has room */
  int maxCTAs; /**< the maximum number of blocks for a kernel of this communicator */
  const char* netName;
  int splitShare;
  int trafficClass;
  const char* commName; /**< names the communicator in messages */
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int graphUsageMode; /**< with 0 or 1, the program orders its graph launches against other calls */
  int numRmaCtx;
  int maxP2pPeers;
  int graphStreamOrdering;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                \
  {sizeof(ncclConfig_t),  NCCL_API_MAGIC,        NCCL_VERSION_CODE,     NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_PTR, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_PTR, NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, \
   NCCL_CONFIG_UNDEF_INT}

/* ---- Version and errors ---- */

/** Gives NCCL_VERSION_CODE as the library was built with it. */
ncclResult_t ncclGetVersion(int* version);

/** A fixed phrase for a result code. */
const char* ncclGetErrorString(ncclResult_t result);

/** Describes this thread's latest error or, if it has had none, the process's. `comm` is unused. */
const char* ncclGetLastError(ncclComm_t comm);

/** Gives the failure of work that was already queued, ncclInProgress while a non-blocking call is under way,
 * or ncclSuccess. Any thread may call this. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError);

/** Makes communicators that exist read NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE again. */
void ncclResetDebugInit(void);

/* ---- Communicators ---- */

/** One rank calls this and sends the id to the other ranks. Its process must live until all have joined. */
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId);

/** Joins as `rank` of `nranks`, on the current device, and returns once all have joined. A thread that
 * makes several ranks of one communicator must make them in one group. */
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank);

/** ncclCommInitRank with options. A NULL `config` means the defaults. */
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config);

/** Makes `ndev` ranks in this process, rank i on devlist[i], or on device i if `devlist` is NULL. A
 * device may appear more than once. */
ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist);

/** ncclCommInitRankConfig with several ids, the same on all ranks. The ranks connect through the first id. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config);

#define NCCL_SPLIT_NOCOLOR (-1)

/** Collective. Ranks of one `color` form a communicator, in the order of `key` and then of their ranks.
 * NCCL_SPLIT_NOCOLOR gets NULL. Here and below, a NULL `config` means the config of `comm`. */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config);

#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1 /**< revoke `comm` first */

/** The ranks that are not excluded form a communicator, in their old order. Only those ranks call this; the
 * excluded ranks may be dead. */
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags);

/** One rank of `comm` makes the id for one ncclCommGrow, and sends the id to the new ranks. */
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* uniqueId);

/** Makes a communicator of `nRanks`. The ranks of `comm` pass -1 for `rank`, keep their ranks, and need no
 * id. New ranks pass a NULL `comm`, the id, and a `rank` above those of `comm`. */
ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank,
                          ncclComm_t* newcomm, ncclConfig_t* config);

#define NCCL_REVOKE_DEFAULT 0

/** Stops this rank's queued work. `comm` communicates no more, but can be split, shrunk and destroyed. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);

/** Waits for this rank's queued work and accepts no more. Returns a failure of that work, if no other call
 * has returned it. Calling this before ncclCommDestroy is optional. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);

/** Waits for this rank's queued work and frees `comm`. Returns a failure as ncclCommFinalize does, and frees
 * `comm` even then. NULL is accepted. */
ncclResult_t ncclCommDestroy(ncclComm_t comm);

/** Stops this rank's queued work and frees `comm`. Any thread may call this, also during init.
 * NULL is accepted. Returns within a second: resources that are blocked behind other work on the
 * device are freed later. */
ncclResult_t ncclCommAbort(ncclComm_t comm);

ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);

/* ---- Memory ---- */

/** Allocates, on the current device, memory that other processes can map. It is page aligned. */
ncclResult_t ncclMemAlloc(void** ptr, size_t size);
ncclResult_t ncclMemFree(void* ptr);

/** Lets peers use a buffer in place. A large collective whose buffers are registered on all
 * ranks skips staging. Registration is a hint, and not collective: memory that cannot be shared
 * is accepted and staged. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle);

/** No graph that uses the buffer may be running. Peers unmap the memory once the queued calls that use it
 * have ended. NULL is accepted. */
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);

#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

/** Collective. Registers a buffer on every rank, which also makes it a target for ncclPutSignal. Sizes and
 * offsets may differ between ranks, and any alignment will do. The flags have no effect. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags);

/** Not collective. Peers must have finished their puts into this rank's buffer. */
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);

/** Gives this rank's buffer in the window. */
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** outUserPtr);

#define NCCL_SUSPEND_MEM 1

/** Collective. Frees the staging memory. All sends must have been received, and all signals awaited. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);

/** Collective. Graphs and registrations from before the suspension work again. */
ncclResult_t ncclCommResume(ncclComm_t comm);

typedef enum {
  ncclStatGpuMemSuspend = 0,   /**< bytes that ncclCommSuspend frees */
  ncclStatGpuMemSuspended = 1, /**< 1 while they are freed, else 0 */
  ncclStatGpuMemPersist = 2,   /**< bytes that stay */
  ncclStatGpuMemTotal = 3      /**< the sum of both byte counts */
} ncclCommMemStat_t;

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value);

/* ---- Operators ---- */

/** Makes an operator that sums the inputs, each multiplied by its own rank's scalar. The operator is valid
 * only for this communicator and this type. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);

/** Calls that have been made with the operator are not affected, even in a group that is still open. */
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* ---- Collectives. Input and output may overlap; the way named as "in place" needs no extra copy. ---- */

/** Every rank gets the same bits. In place: sendbuff == recvbuff. */
ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream);

/** ncclAllReduce, after which each rank reduces the result with its own `acc` by `op`; an average or a
 * PreMulSum adds `acc`. `acc` may be NULL, and must not overlap `recvbuff`. */
ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   tuttiStream_t stream, const void* acc);

/** `recvbuff` is used on the root only. In place: sendbuff == recvbuff. */
ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, tuttiStream_t stream);

/** `sendbuff` is used on the root only. In place: sendbuff == recvbuff. */
ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, tuttiStream_t stream);

/** ncclBroadcast in place. */
ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       tuttiStream_t stream);

/** Reduces P * recvcount elements; rank r gets part r. In place: recvbuff is part r of sendbuff. */
ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               tuttiStream_t stream);

/** Part i of every `recvbuff` comes from rank i. In place: sendbuff is part r of recvbuff. */
ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, tuttiStream_t stream);

/** As ncclAllGather, but `recvbuff` is used on the root only. */
ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                        int root, ncclComm_t comm, tuttiStream_t stream);

/** Rank r gets part r of the root's `sendbuff`. In place: recvbuff is that part. */
ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype,
                         int root, ncclComm_t comm, tuttiStream_t stream);

/** Part j of rank i's input becomes part i of rank j's output; a part is `count` elements. In place:
 * sendbuff == recvbuff. The two spellings are one function. */
ncclResult_t ncclAllToAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, tuttiStream_t stream);
ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, tuttiStream_t stream);

/** All-to-all with a count and an offset for each peer, in host arrays that are read during the call. It
 * acts as a group of sends and receives. In place: each peer's two parts coincide. */
ncclResult_t ncclAllToAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, tuttiStream_t stream);
ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, tuttiStream_t stream);

/* ---- Point to point ---- */

/** The sends from one rank to another match that rank's receives in order. Each pair must have the same size,
 * even if it is zero. A send may wait for its receive, so put calls that depend on each other in one group.
 * A send to the caller's own rank needs its receive in the same group. */
ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      tuttiStream_t stream);
ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      tuttiStream_t stream);

/* ---- One-sided. `sigIdx`, `ctx` and `flags` must be 0. ---- */

/** Writes to the peer's buffer in `peerWin`, at an offset in bytes, and then signals the peer. */
ncclResult_t ncclPutSignal(const void* localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, tuttiStream_t stream);

/** Signals the peer, after all that this rank has queued before. */
ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm,
                        tuttiStream_t stream);

typedef struct {
  int opCnt; /**< how many further signals */
  int peer;
  int sigIdx;
  int ctx;
} ncclWaitSignalDesc_t;

/** Blocks the stream until the signals, and the data of their puts, have arrived. */
ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t* signalDescs, ncclComm_t comm,
                            tuttiStream_t stream);

/* ---- Groups ---- */

/** Defers this thread's calls until the matching ncclGroupEnd. Groups nest. */
ncclResult_t ncclGroupStart(void);

/** The outermost ncclGroupEnd starts all the group's calls, with the same results as in call order. If one of
 * the calls has failed, it returns that error and starts none. */
ncclResult_t ncclGroupEnd(void);

/** Start from NCCL_SIM_INFO_INITIALIZER. */
typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  float estimatedTime; /**< microseconds, by the planner's model */
} ncclSimInfo_t;

#define TUTTI_SIM_INFO_MAGIC 0x74685283
#define NCCL_SIM_INFO_INITIALIZER \
  {sizeof(ncclSimInfo_t), TUTTI_SIM_INFO_MAGIC, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

/** Ends a group like ncclGroupEnd, but drops its calls and estimates how long they would take. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo);

/* ---- Present so that programs load. They return ncclInvalidUsage. ---- */

typedef int mscclAlgoHandle_t;
ncclResult_t mscclLoadAlgo(const char* path, mscclAlgoHandle_t* handle, int rank);
ncclResult_t mscclRunAlgo(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                          void* recvbuff, const size_t recvcounts[], const size_t rdispls[], size_t count,
                          ncclDataType_t datatype, int root, int peer, ncclRedOp_t op,
                          mscclAlgoHandle_t handle, ncclComm_t comm, tuttiStream_t stream);
ncclResult_t mscclUnloadAlgo(mscclAlgoHandle_t handle);

struct ncclDevComm;
struct ncclDevCommRequirements;
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const struct ncclDevCommRequirements* requirements,
                               struct ncclDevComm* devComm);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const struct ncclDevComm* devComm);

#include "twins.h"

#ifdef __cplusplus
}

extern "C++" {
#include <string>
#include <unordered_map>

#define NCCL_COMM_DUMP

/** Describes a communicator. Each value is JSON. Any thread may call this. */
ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& map);
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* NCCL_H_ */
