/** @file
 * Overlap: a collective that runs concurrently with the GEMM that produces its input or consumes its output.
 * You supply the GEMM; Tutti calls it for one chunk of rows at a time. docs/overlap.md has examples.
 * Also here: all-reduces that end in a LayerNorm or an RMSNorm (docs/norms.md).
 *
 * Matrices are row-major, without gaps. Reductions are sums. None of these calls may be used in a group.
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
  /** 0 for the count that measures fastest, 1 for the serial order, else the maximum number of chunks. */
  int chunks;
  /** The maximum number of blocks for a collective that overlaps other work; 0 to measure how few suffice. */
  int blocks;
  int flags;
} tuttiOverlapConfig_t;

typedef struct {
  size_t first;
  size_t count;
  void* data; /**< the rows from `first` on: the GEMM's output or, after a gather, its input */
  tuttiTiles_t tiles;
} tuttiRows_t;

/** Enqueues the GEMM for `rows` on `stream`, and returns ncclSuccess. The callback must only enqueue,
 * and must not use the communicator. If it fails during a launch, the communicator stops, and the
 * other ranks get ncclRemoteError. */
typedef ncclResult_t (*tuttiGemm_t)(const tuttiRows_t* rows, void* user, tuttiStream_t stream);

/** out = LayerNorm(sum + bias + residual) * scale + shift, row by row, in fp32. For ncclFloat, ncclHalf and
 * ncclBfloat16. All buffers must be aligned to 16 bytes, and these inputs must be equal on all ranks. */
typedef struct {
  /** May be `residual` or the summed matrix. Unless that matrix is `out`, it is left unspecified. */
  void* out;
  const void* bias;     /**< a row, or NULL */
  const void* residual; /**< a matrix, or NULL */
  const void* scale;    /**< a row */
  const void* shift;    /**< a row, or NULL */
  float epsilon;
} tuttiLayerNorm_t;

typedef enum {
  tuttiNormUnquantized = 0, /**< `out` has the matrix's type */
  tuttiNormFp8Static = 1,   /**< `out` is ncclFloat8e4m3: the result divided by scales[0], saturated */
  /** The same with a scale for each row, which is stored in scales[row]: the row's largest magnitude divided
   * by that of fp8. */
  tuttiNormFp8PerRow = 2
} tuttiNormOutput_t;

/** x = sum + bias + residual, rounded to the matrix's type; then, row by row and in fp32,
 * out = x / sqrt(mean(x * x) + epsilon) * (weight + weight_offset). For ncclFloat, ncclHalf and ncclBfloat16.
 * All buffers but `scales` must be aligned to 16 bytes. These inputs must be equal on all ranks. The summed
 * matrix is left unspecified, unless it is `out` or `residual_out`. */
typedef struct {
  void* out;            /**< a matrix. Unless it is fp8, it may be `residual` or the summed matrix. */
  void* residual_out;   /**< gets x. May be `residual`, the summed matrix or NULL, but not `out`. */
  const void* bias;     /**< a row, or NULL */
  const void* residual; /**< a matrix, or NULL */
  const void* weight;   /**< a row */
  float* scales;        /**< in device memory; used only for fp8 */
  float epsilon;
  float weight_offset; /**< 0 for Llama, 1 for Gemma */
  tuttiNormOutput_t output;
} tuttiRmsNorm_t;

/** Each of `gemm` and `norm` must be NULL in every call on an overlap, or in none. */
typedef struct {
  tuttiGemm_t gemm; /**< NULL for the collective alone, which then takes `matrix` in one chunk */
  void* user;
  void* matrix; /**< where there is a `shard` and a `gemm`, a workspace with the rows in any order */
  void* shard;  /**< this rank's part of the rows, disjoint from `matrix`; not for tuttiGemmAllReduce */
  const tuttiLayerNorm_t* norm; /**< optional; tuttiGemmAllReduce only */
} tuttiOverlapArgs_t;

typedef enum {
  tuttiOverlapChunks = 0,                /**< 1 is the serial order */
  tuttiOverlapBlocks = 1,                /**< the block limit of a collective that overlaps other work */
  tuttiOverlapSerialMicroseconds = 2,    /**< as measured, on the slowest rank; 0 if there was no choice */
  tuttiOverlapOverlappedMicroseconds = 3 /**< the same, for the best number of chunks above 1 */
} tuttiOverlapStat_t;
/* NOLINTEND(modernize-*, performance-enum-size) */

/** Collective. Waits for `stream`, which must not be capturing. Times the possible schedules on `args`, which
 * overwrites their outputs, and all ranks keep the same schedule. A bad argument is refused at once, on that
 * rank alone. Any other failure on one rank is a failure on all.
 *
 * Before communicating, it calls `gemm` for every range of rows that it will ever use. In these calls the
 * GEMM may wait, allocate, and load or choose its kernels. */
ncclResult_t tuttiOverlapCreate(tuttiOverlap_t* overlap, ncclComm_t comm, const tuttiOverlapConfig_t* config,
                                const tuttiOverlapArgs_t* args, tuttiStream_t stream);

/** Collective. Enqueues the GEMM and the collective on `stream`, which may be capturing. */
ncclResult_t tuttiOverlapLaunch(tuttiOverlap_t overlap, const tuttiOverlapArgs_t* args, tuttiStream_t stream);

/** tuttiOverlapLaunch in two halves; all ranks must use the same form. Work enqueued on `stream` between the
 * halves runs concurrently with the collective, and must not touch the collective's buffers.
 * tuttiOverlapWait enqueues any GEMM or LayerNorm that follows the collective. Neither call waits on the
 * host, unless other ranks share the stream or the stream blocks its caller. */
ncclResult_t tuttiOverlapStart(tuttiOverlap_t overlap, const tuttiOverlapArgs_t* args, tuttiStream_t stream);
ncclResult_t tuttiOverlapWait(tuttiOverlap_t overlap, tuttiStream_t stream);

ncclResult_t tuttiOverlapGetStat(tuttiOverlap_t overlap, tuttiOverlapStat_t stat, double* value);

/** All launches must be done, and graphs that hold them must not be launched again. NULL is accepted. */
ncclResult_t tuttiOverlapDestroy(tuttiOverlap_t overlap);

/** Collective. Each sums `matrix` over the ranks and normalises the sum, in one kernel where suitable. */
ncclResult_t tuttiAllReduceLayerNorm(void* matrix, size_t rows, size_t columns, ncclDataType_t datatype,
                                     const tuttiLayerNorm_t* norm, ncclComm_t comm, tuttiStream_t stream);
ncclResult_t tuttiAllReduceRmsNorm(void* matrix, size_t rows, size_t columns, ncclDataType_t datatype,
                                   const tuttiRmsNorm_t* norm, ncclComm_t comm, tuttiStream_t stream);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_OVERLAP_H_ */
