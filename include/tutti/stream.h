/** @file
 * Streams for the host back end: queues whose work runs in order on a thread of their own. On a GPU,
 * use the runtime's streams.
 */
#ifndef TUTTI_STREAM_H_
#define TUTTI_STREAM_H_

#include "../rccl/rccl.h"

#if TUTTI_BACKEND_HOST

#ifdef __cplusplus
extern "C" {
#endif

ncclResult_t tuttiStreamCreate(tuttiStream_t* stream);

/** Waits for the stream's work, then frees it. NULL is accepted. */
ncclResult_t tuttiStreamDestroy(tuttiStream_t stream);

/** Waits for all queued work. Use ncclCommGetAsyncError to learn whether a collective succeeded. */
ncclResult_t tuttiStreamSynchronize(tuttiStream_t stream);

/** ncclSuccess if all that has been queued is done, else ncclInProgress. */
ncclResult_t tuttiStreamQuery(tuttiStream_t stream);

/** Queues a call of `function(argument)`, which must not call Tutti. */
ncclResult_t tuttiStreamLaunchHostFunc(tuttiStream_t stream, void (*function)(void*), void* argument);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_BACKEND_HOST */

#endif /* TUTTI_STREAM_H_ */
