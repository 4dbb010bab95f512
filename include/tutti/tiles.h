/** @file
 * For your own GEMM kernel: the kernel reports the tiles that it has stored, and Tutti sends each chunk of
 * rows as soon as the chunk is complete, while the kernel continues. docs/overlap.md has an example.
 */
#ifndef TUTTI_TILES_H_
#define TUTTI_TILES_H_

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): this is C */
#include <tutti/config.h>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#endif

/** Comes with the rows that a GEMM is asked for. Pass it to the kernel by value. */
typedef struct {              /* NOLINT(modernize-use-using) */
  unsigned long long* stored; /**< elements so far, for each chunk; NULL if nobody waits for them */
  size_t chunkRows;
} tuttiTiles_t;

#if defined(__HIP__) || defined(__CUDACC__)

#define TUTTI_TILES_FUNCTION static __device__ inline

/* Publishes the block's stores, and picks one thread to count them. */
TUTTI_TILES_FUNCTION int tuttiTilesPublish_(void) {
  __threadfence();
#if defined(__GFX9__) /* clang may drop the fence's own wait */
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
  __syncthreads();
  return (threadIdx.x | threadIdx.y | threadIdx.z) == 0;
}
#define TUTTI_TILES_ADD(word, value) atomicAdd(word, value)

#elif TUTTI_BACKEND_HOST

#define TUTTI_TILES_FUNCTION static inline

TUTTI_TILES_FUNCTION int tuttiTilesPublish_(void) { return 1; } /* NOLINT(modernize-redundant-void-arg) */
#define TUTTI_TILES_ADD(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELEASE)

#endif

#ifdef TUTTI_TILES_FUNCTION

/** Says that `columns` elements of each of `rows` rows, from `firstRow` on, have been stored and will not be
 * touched again. Each element of the matrix must be reported exactly once, in any order.
 *
 * On a GPU, all threads of the block call it together. On the host, the thread that stored the tile does. */
TUTTI_TILES_FUNCTION void tuttiTileReady(tuttiTiles_t tiles, size_t firstRow, size_t rows, size_t columns) {
  if (!tiles.stored || !tuttiTilesPublish_()) return; /* NOLINT(readability-implicit-bool-conversion) */
  while (rows != 0) {
    const size_t room = tiles.chunkRows - firstRow % tiles.chunkRows;
    const size_t taken = rows < room ? rows : room;
    TUTTI_TILES_ADD(&tiles.stored[firstRow / tiles.chunkRows], (unsigned long long)taken * columns);
    firstRow += taken;
    rows -= taken;
  }
}

#undef TUTTI_TILES_FUNCTION
#undef TUTTI_TILES_ADD

#endif

#endif /* TUTTI_TILES_H_ */
