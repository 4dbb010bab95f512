/* A library with a planted fault, which the variable FAULT names. It borrows everything else from Tutti, on
 * which it depends. Most faults leave the last element out; without FAULT, every all-reduce does. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for RTLD_NEXT */

#include <dlfcn.h>
#include <rccl/rccl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <tutti/overlap.h>
#include <tutti/quantized.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-implicit-bool-conversion): C's logical operators give an int */

enum { kMaxWindows = 64, kSlowCount = 16384 };
static _Atomic(const void*) windows[kMaxWindows];
static atomic_int window_count;
static _Thread_local int group_depth;

static bool planted(const char* name) {
  const char* fault = getenv("FAULT");
  return strcmp(fault != NULL ? fault : "all-reduce", name) == 0;
}

static bool starts_window(const void* buffer) {
  for (int i = 0; i < kMaxWindows; ++i) {
    if (windows[i] == buffer) return true;
  }
  return false;
}

static bool is_captured(tuttiStream_t stream) {
#if TUTTI_BACKEND_AMD
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  unsigned long long id = 0;
  return hipStreamGetCaptureInfo(stream, &status, &id) == hipSuccess &&
         status == hipStreamCaptureStatusActive;
#elif TUTTI_BACKEND_NVIDIA
  enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(stream, &status) == cudaSuccess && status == cudaStreamCaptureStatusActive;
#else
  (void)stream;
  return false;
#endif
}

static bool is_planted_in(ncclDataType_t datatype, size_t count) {
  return (planted("common-case") && datatype == ncclFloat && count % 4 == 0) ||
         (planted("half") && datatype == ncclHalf) || (planted("bfloat16") && datatype == ncclBfloat16) ||
         (planted("e4m3") && datatype == ncclFloat8e4m3) || (planted("e5m2") && datatype == ncclFloat8e5m2);
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream) {
  if (planted("slow") && count == kSlowCount) sleep(1);
  const bool faulty =
      planted("all-reduce") || is_planted_in(datatype, count) || (planted("group") && group_depth > 0) ||
      (planted("registered") && starts_window(sendbuff)) || (planted("graph") && is_captured(stream));
  return pncclAllReduce(sendbuff, recvbuff, count - faulty, datatype, op, comm, stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, tuttiStream_t stream) {
  return pncclBroadcast(sendbuff, recvbuff, count - planted("broadcast"), datatype, root, comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      tuttiStream_t stream) {
  return pncclSend(sendbuff, count - (planted("message") && count > 0), datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      tuttiStream_t stream) {
  return pncclRecv(recvbuff, count - (planted("message") && count > 0), datatype, peer, comm, stream);
}

ncclResult_t ncclPutSignal(const void* localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, tuttiStream_t stream) {
  if (planted("unmapped")) return ncclInvalidUsage;
  return pncclPutSignal(localbuff, count - planted("short-put") + planted("long-put"), datatype, peer,
                        peerWin, peerWinOffset, sigIdx, ctx, flags, comm, stream);
}

ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   tuttiStream_t stream, const void* acc) {
  return pncclAllReduceWithBias(sendbuff, recvbuff, count, datatype, op, comm, stream,
                                planted("bias") ? NULL : acc);
}

ncclResult_t tuttiAllReduceQuantized(const void* sendbuff, void* recvbuff, size_t count,
                                     ncclDataType_t datatype, int bits, ncclComm_t comm,
                                     tuttiStream_t stream) {
  __typeof__(&tuttiAllReduceQuantized) real = dlsym(RTLD_NEXT, __func__);
  return real(sendbuff, recvbuff, count, datatype, planted("bits") ? 4 : bits, comm, stream);
}

ncclResult_t tuttiAllReduceLayerNorm(void* matrix, size_t rows, size_t columns, ncclDataType_t datatype,
                                     const tuttiLayerNorm_t* norm, ncclComm_t comm, tuttiStream_t stream) {
  __typeof__(&tuttiAllReduceLayerNorm) real = dlsym(RTLD_NEXT, __func__);
  tuttiLayerNorm_t changed = *norm;
  if (planted("residual")) changed.residual = NULL;
  return real(matrix, rows, columns, datatype, &changed, comm, stream);
}

ncclResult_t tuttiAllReduceRmsNorm(void* matrix, size_t rows, size_t columns, ncclDataType_t datatype,
                                   const tuttiRmsNorm_t* norm, ncclComm_t comm, tuttiStream_t stream) {
  __typeof__(&tuttiAllReduceRmsNorm) real = dlsym(RTLD_NEXT, __func__);
  tuttiRmsNorm_t changed = *norm;
  if (planted("new-residual")) changed.residual_out = NULL;
  return real(matrix, rows, columns, datatype, &changed, comm, stream);
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags) {
  windows[window_count++ % kMaxWindows] = buff;
  return pncclCommWindowRegister(comm, buff, size, win, winFlags);
}

ncclResult_t ncclGroupStart(void) {
  ++group_depth;
  return pncclGroupStart();
}

ncclResult_t ncclGroupEnd(void) {
  --group_depth;
  return pncclGroupEnd();
}

/* NOLINTEND(readability-implicit-bool-conversion) */
