/* The public headers must be valid C, with the layouts that programs built for RCCL have. */

#include <nccl.h>
#include <rccl/later.h>
#include <tutti/batch.h>
#include <tutti/overlap.h>
#include <tutti/quantized.h>
#include <tutti/stream.h>

#define PIN(fact) _Static_assert(fact, #fact)
#define CONFIG_HAS(field, offset) PIN(offsetof(ncclConfig_t, field) == (offset))

PIN(sizeof(ncclCollConfig_t) == 72 && offsetof(ncclCollConfig_t, maxCTAs) == 28);
PIN(offsetof(ncclCollConfig_t, algSelection) == 40 &&
    offsetof(ncclCollConfig_t, launchCompletionEvent) == 64);
PIN(sizeof(ncclEncryptionConfig_t) == 32 && offsetof(ncclEncryptionConfig_t, mode) == 16);
PIN(sizeof(ncclUniqueId) == 128 && NCCL_UNIQUE_ID_BYTES == 128);
PIN(sizeof(ncclResult_t) == 4 && sizeof(ncclDataType_t) == 4 && sizeof(ncclRedOp_t) == 4);
PIN(sizeof(ncclScalarResidence_t) == 4 && sizeof(ncclCommMemStat_t) == 4);

PIN(sizeof(ncclConfig_t) == 96 && NCCL_API_MAGIC == 0xcafebeef && NCCL_CONFIG_UNDEF_INT == INT_MIN);
CONFIG_HAS(size, 0);
CONFIG_HAS(magic, 8);
CONFIG_HAS(version, 12);
CONFIG_HAS(blocking, 16);
CONFIG_HAS(cgaClusterSize, 20);
CONFIG_HAS(minCTAs, 24);
CONFIG_HAS(maxCTAs, 28);
CONFIG_HAS(netName, 32);
CONFIG_HAS(splitShare, 40);
CONFIG_HAS(trafficClass, 44);
CONFIG_HAS(commName, 48);
CONFIG_HAS(collnetEnable, 56);
CONFIG_HAS(CTAPolicy, 60);
CONFIG_HAS(shrinkShare, 64);
CONFIG_HAS(nvlsCTAs, 68);
CONFIG_HAS(nChannelsPerNetPeer, 72);
CONFIG_HAS(nvlinkCentricSched, 76);
CONFIG_HAS(graphUsageMode, 80);
CONFIG_HAS(numRmaCtx, 84);
CONFIG_HAS(maxP2pPeers, 88);
CONFIG_HAS(graphStreamOrdering, 92);

PIN(sizeof(ncclSimInfo_t) == 24 && offsetof(ncclSimInfo_t, magic) == 8 && TUTTI_SIM_INFO_MAGIC == 0x74685283);
PIN(offsetof(ncclSimInfo_t, version) == 12 && offsetof(ncclSimInfo_t, estimatedTime) == 16);
PIN(sizeof(ncclWaitSignalDesc_t) == 16 && offsetof(ncclWaitSignalDesc_t, opCnt) == 0);
PIN(offsetof(ncclWaitSignalDesc_t, peer) == 4 && offsetof(ncclWaitSignalDesc_t, sigIdx) == 8);

PIN(ncclSuccess == 0 && ncclUnhandledCudaError == 1 && ncclSystemError == 2 && ncclInternalError == 3);
PIN(ncclInvalidArgument == 4 && ncclInvalidUsage == 5 && ncclRemoteError == 6 && ncclInProgress == 7);
PIN(ncclTimeout == 8 && ncclNumResults == 9);
PIN(ncclInt8 == 0 && ncclChar == 0 && ncclUint8 == 1 && ncclInt32 == 2 && ncclInt == 2 && ncclUint32 == 3);
PIN(ncclInt64 == 4 && ncclUint64 == 5 && ncclFloat16 == 6 && ncclHalf == 6 && ncclFloat32 == 7);
PIN(ncclFloat == 7 && ncclFloat64 == 8 && ncclDouble == 8 && ncclBfloat16 == 9 && ncclNumTypes == 12);
PIN(ncclFloat8e4m3 == 10 && ncclFp8E4M3 == 10 && ncclFloat8e5m2 == 11 && ncclFp8E5M2 == 11);
PIN(ncclSum == 0 && ncclProd == 1 && ncclMax == 2 && ncclMin == 3 && ncclAvg == 4 && ncclNumOps == 5);
PIN(ncclMaxRedOp == 0x7fffffff && ncclScalarDevice == 0 && ncclScalarHostImmediate == 1);
PIN(ncclStatGpuMemSuspend == 0 && ncclStatGpuMemSuspended == 1);
PIN(ncclStatGpuMemPersist == 2 && ncclStatGpuMemTotal == 3);

PIN(NCCL_VERSION(2, 8, 4) == 2804 && NCCL_VERSION(2, 9, 6) == 20906);
PIN(NCCL_SPLIT_NOCOLOR == -1 && NCCL_SHRINK_DEFAULT == 0 && NCCL_SHRINK_ABORT == 1);
PIN(NCCL_REVOKE_DEFAULT == 0 && NCCL_SUSPEND_MEM == 1 && NCCL_WIN_REQUIRED_ALIGNMENT == 4096);
PIN(NCCL_WIN_DEFAULT == 0 && NCCL_WIN_COLL_SYMMETRIC == 1 && NCCL_WIN_STRICT_ORDERING == 2);
PIN(NCCL_CTA_POLICY_DEFAULT == 0 && NCCL_CTA_POLICY_EFFICIENCY == 1 && NCCL_CTA_POLICY_ZERO == 2);

int header_is_valid_c(void) {
  const ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  int version = 0;
  return pncclGetVersion(&version) == ncclSuccess && config.version == (unsigned)version ? version : -1;
}
