/** @file
 * Overlap: a collective that runs beside the GEMM that feeds it, or that it feeds. The GEMM is yours; Tutti
 * asks for it a chunk of rows at a time. docs/overlap.md has examples.
 *
 * Matrices are row-major, without gaps. Reductions are sums. None of these calls is for use in a group.
 */
#ifndef TUTTI_OVERLAP_H_
#define TUTTI_OVERLAP_H_

#include "../rccl/rccl.h"
#include "tiles.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C */
typedef struct tuttiOverlap* tuttiOverlap_t;

typedef enum {
  tuttiGemmAllReduce = 0,     /**< the GEMM fills `matrix`, which is then summed in place */
  tuttiGemmReduceScatter = 1, /**< the GEMM fills `matrix`; rank r's `shard` gets part r of the sum's rows */
  tuttiAllGatherGemm = 2      /**< the GEMM reads the ranks' shards, as rows in rank order */
} tuttiOverlapKind_t;

/** The GEMM is asked for all rows at once, and reports its tiles (tutti/tiles.h). tuttiGemmAllReduce only. */
#define TUTTI_OVERLAP_TILES 1
/** Launches will be replayed in graphs, so they are measured that way. The stream must allow capture. */
#define TUTTI_OVERLAP_GRAPHS 2

#define TUTTI_OVERLAP_MAX_CHUNKS 64

/** The same on all ranks. */
typedef struct {
  tuttiOverlapKind_t kind;
  size_t rows; /**< of `matrix`; a multiple of the ranks if there is a `shard` */
  size_t columns;
  ncclDataType_t datatype;
  int chunks; /**< 0 for what is measured to be fastest, 1 for the serial order, or the most to overlap in */
  int blocks; /**< the most that a collective takes beside other work; 0 to measure how few will do */
  int flags;
} tuttiOverlapConfig_t;

typedef struct {
  size_t first;
  size_t count;
  void* data; /**< row `first` and the rest: where the GEMM stores them, or, after a gather, finds them */
  tuttiTiles_t tiles;
} tuttiRows_t;

/** Puts the GEMM for some rows on `stream`, and returns ncclSuccess. It must only enqueue, and must not use
 * the communicator. If it fails in a launch, the communicator stops, with ncclRemoteError on the other ranks.
 */
typedef ncclResult_t (*tuttiGemm_t)(const tuttiRows_t* rows, void* user, tuttiStream_t stream);

/** out = LayerNorm(sum + bias + residual) * scale + shift, row by row, in fp32. For ncclFloat, ncclHalf and
 * ncclBfloat16. All buffers are aligned to 16 bytes, and the inputs here hold the same on all ranks. */
typedef struct {
  void* out;        /**< may be `residual`, or the matrix that is summed, which else holds nothing of use */
  const void* bias; /**< a row, or NULL */
  const void* residual; /**< a matrix, or NULL */
  const void* scale;    /**< a row */
  const void* shift;    /**< a row, or NULL */
  float epsilon;
} tuttiLayerNorm_t;

/** `gemm` and `norm` are NULL in every call on an overlap, or in none. */
typedef struct {
  tuttiGemm_t gemm; /**< NULL for the collective alone, which then takes `matrix` in one chunk */
  void* user;
  void* matrix; /**< where there is a `shard` and a `gemm`, a workspace with the rows in any order */
  void* shard;  /**< this rank's part of the rows, apart from `matrix`; not for tuttiGemmAllReduce */
  const tuttiLayerNorm_t* norm; /**< optional; tuttiGemmAllReduce only */
} tuttiOverlapArgs_t;

typedef enum {
  tuttiOverlapChunks = 0,                /**< 1 is the serial order */
  tuttiOverlapBlocks = 1,                /**< the most that a collective takes beside other work */
  tuttiOverlapSerialMicroseconds = 2,    /**< as measured, on the slowest rank; 0 if there was no choice */
  tuttiOverlapOverlappedMicroseconds = 3 /**< the same, for the best number of chunks above 1 */
} tuttiOverlapStat_t;
/* NOLINTEND(modernize-*, performance-enum-size) */

/** Collective, and waits for `stream`, which is not being captured. It times the ways to do the work on
 * `args`, so it spoils their outputs, and all ranks keep the same way. If it fails on one, it fails on all.
 *
 * Before it communicates, it asks `gemm` for each range of rows that it will ever ask for. The GEMM may then
 * wait, allocate, and load or choose its kernels. */
ncclResult_t tuttiOverlapCreate(tuttiOverlap_t* overlap, ncclComm_t comm, const tuttiOverlapConfig_t* config,
                                const tuttiOverlapArgs_t* args, tuttiStream_t stream);

/** Collective. Puts the GEMM and the collective on `stream`, which may be being captured. */
ncclResult_t tuttiOverlapLaunch(tuttiOverlap_t overlap, const tuttiOverlapArgs_t* args, tuttiStream_t stream);

/** The same in two halves, on all ranks alike. What is put on `stream` between them runs beside the
 * collective, and must leave its buffers alone. The wait enqueues a GEMM or a LayerNorm that follows it.
 * Neither call waits on the host, unless the stream is one that other ranks share or that blocks its caller.
 */
ncclResult_t tuttiOverlapStart(tuttiOverlap_t overlap, const tuttiOverlapArgs_t* args, tuttiStream_t stream);
ncclResult_t tuttiOverlapWait(tuttiOverlap_t overlap, tuttiStream_t stream);

ncclResult_t tuttiOverlapGetStat(tuttiOverlap_t overlap, tuttiOverlapStat_t stat, double* value);

/** Its launches must be done, and graphs that hold them are not launched again. NULL is accepted. */
ncclResult_t tuttiOverlapDestroy(tuttiOverlap_t overlap);

/** Collective. Sums `matrix` over the ranks and normalises the sum, in one kernel where that suits. */
ncclResult_t tuttiAllReduceLayerNorm(void* matrix, size_t rows, size_t columns, ncclDataType_t datatype,
                                     const tuttiLayerNorm_t* norm, ncclComm_t comm, tuttiStream_t stream);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_OVERLAP_H_ */
