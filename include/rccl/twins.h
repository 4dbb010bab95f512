/** @file
 * Part of rccl.h. Each function has an alias with a leading p, through which a profiler that intercepts the
 * function can call the original. The build reads this list.
 */
#ifndef TUTTI_TWINS_H_
#define TUTTI_TWINS_H_

#define TUTTI_TWIN(function) extern __typeof__(function) p##function

TUTTI_TWIN(mscclLoadAlgo);
TUTTI_TWIN(mscclRunAlgo);
TUTTI_TWIN(mscclUnloadAlgo);
TUTTI_TWIN(ncclAllGather);
TUTTI_TWIN(ncclAllReduce);
TUTTI_TWIN(ncclAllReduceWithBias);
TUTTI_TWIN(ncclAllToAll);
TUTTI_TWIN(ncclAllToAllv);
TUTTI_TWIN(ncclAlltoAll);
TUTTI_TWIN(ncclAlltoAllv);
TUTTI_TWIN(ncclBcast);
TUTTI_TWIN(ncclBroadcast);
TUTTI_TWIN(ncclCommAbort);
TUTTI_TWIN(ncclCommCount);
TUTTI_TWIN(ncclCommCuDevice);
TUTTI_TWIN(ncclCommDeregister);
TUTTI_TWIN(ncclCommDestroy);
TUTTI_TWIN(ncclCommFinalize);
TUTTI_TWIN(ncclCommGetAsyncError);
TUTTI_TWIN(ncclCommGetUniqueId);
TUTTI_TWIN(ncclCommGrow);
TUTTI_TWIN(ncclCommInitAll);
TUTTI_TWIN(ncclCommInitRank);
TUTTI_TWIN(ncclCommInitRankConfig);
TUTTI_TWIN(ncclCommInitRankScalable);
TUTTI_TWIN(ncclCommMemStats);
TUTTI_TWIN(ncclCommRegister);
TUTTI_TWIN(ncclCommResume);
TUTTI_TWIN(ncclCommRevoke);
TUTTI_TWIN(ncclCommShrink);
TUTTI_TWIN(ncclCommSplit);
TUTTI_TWIN(ncclCommSuspend);
TUTTI_TWIN(ncclCommUserRank);
TUTTI_TWIN(ncclCommWindowDeregister);
TUTTI_TWIN(ncclCommWindowRegister);
TUTTI_TWIN(ncclDevCommCreate);
TUTTI_TWIN(ncclDevCommDestroy);
TUTTI_TWIN(ncclGather);
TUTTI_TWIN(ncclGetErrorString);
TUTTI_TWIN(ncclGetLastError);
TUTTI_TWIN(ncclGetUniqueId);
TUTTI_TWIN(ncclGetVersion);
TUTTI_TWIN(ncclGroupEnd);
TUTTI_TWIN(ncclGroupSimulateEnd);
TUTTI_TWIN(ncclGroupStart);
TUTTI_TWIN(ncclMemAlloc);
TUTTI_TWIN(ncclMemFree);
TUTTI_TWIN(ncclPutSignal);
TUTTI_TWIN(ncclRecv);
TUTTI_TWIN(ncclRedOpCreatePreMulSum);
TUTTI_TWIN(ncclRedOpDestroy);
TUTTI_TWIN(ncclReduce);
TUTTI_TWIN(ncclReduceScatter);
TUTTI_TWIN(ncclResetDebugInit);
TUTTI_TWIN(ncclScatter);
TUTTI_TWIN(ncclSend);
TUTTI_TWIN(ncclSignal);
TUTTI_TWIN(ncclWaitSignal);
TUTTI_TWIN(ncclWinGetUserPtr);

#undef TUTTI_TWIN

#endif /* TUTTI_TWINS_H_ */
