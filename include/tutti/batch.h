/** @file
 * Batches: a sequence of small collectives, with your own kernels between them, launched by one call. Tutti
 * replays it as a graph where that is faster than launching each part. docs/launch-cost.md has an example.
 */
#ifndef TUTTI_BATCH_H_
#define TUTTI_BATCH_H_

#include "../rccl/rccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C */
typedef struct tuttiBatch* tuttiBatch_t;

/** Enqueues the sequence on `stream`, working on `buffers`, and returns ncclSuccess.
 *
 * Tutti calls the body to launch the sequence, or to record it without running it. So the body must only
 * enqueue: it must not wait for the stream or touch the data itself, and must enqueue the same work whenever
 * it gets the same buffers. It may communicate only on the batch's communicator, and may use groups. */
typedef ncclResult_t (*tuttiBatchBody_t)(void* const* buffers, void* user, tuttiStream_t stream);

typedef enum {
  tuttiBatchUsesGraph = 0,         /**< 1 or 0, outside trials; -1 while no trial has been read */
  tuttiBatchGraphMicroseconds = 1, /**< a launch's median time in the latest trial; 0 if none */
  tuttiBatchPlainMicroseconds = 2, /**< the same without a graph */
  tuttiBatchGraphsBuilt = 3,       /**< so far */
  tuttiBatchGraphsRebound = 4,     /**< times that a graph was rebound to other buffers in place */
  tuttiBatchGraphsKept = 5         /**< now; at most TUTTI_BATCH_CACHE */
} tuttiBatchStat_t;
/* NOLINTEND(modernize-use-using, performance-enum-size) */

/** Records the sequence on `count` buffers, and runs none of it. It is not collective, and may wait for the
 * device. An error from `body` is returned. */
ncclResult_t tuttiBatchCreate(tuttiBatch_t* batch, ncclComm_t comm, tuttiBatchBody_t body, void* user,
                              void* const* buffers, size_t count);

/** Puts the sequence on `stream`, once. If the stream is being captured, the sequence joins that capture.
 * Other ranks may launch a batch of their own or make the same calls one by one. Not for use in a group. */
ncclResult_t tuttiBatchLaunch(tuttiBatch_t batch, tuttiStream_t stream);

/** Later launches use `buffers`, whose count stays the same. Earlier launches are not affected. The next
 * launch may capture the body again; no other thread may wait for the whole device meanwhile. */
ncclResult_t tuttiBatchRebind(tuttiBatch_t batch, void* const* buffers);

ncclResult_t tuttiBatchGetStat(tuttiBatch_t batch, tuttiBatchStat_t stat, double* value);

/** Launches that are queued still run. NULL is accepted. */
ncclResult_t tuttiBatchDestroy(tuttiBatch_t batch);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_BATCH_H_ */
