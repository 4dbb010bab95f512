/** @file
 * An all-reduce for slow links, which sends 8 or 4 bits for each element. It is lossy, and no other call uses
 * it. docs/quantization.md gives the error bound.
 */
#ifndef TUTTI_QUANTIZED_H_
#define TUTTI_QUANTIZED_H_

#include "../rccl/rccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/** This many consecutive elements, counted from the start of the buffer, share a scale. */
#define TUTTI_QUANTIZED_BLOCK 32 /* NOLINT(modernize-macro-to-enum): for #if too */

/** Like ncclAllReduce with ncclSum, for ncclBfloat16, ncclHalf and ncclFloat. `bits` is 8 or 4, and the same
 * on all ranks. The sum is in fp32, and all ranks get the same result. With one rank, and across hosts,
 * nothing is quantized. */
ncclResult_t tuttiAllReduceQuantized(const void* sendbuff, void* recvbuff, size_t count,
                                     ncclDataType_t datatype, int bits, ncclComm_t comm,
                                     tuttiStream_t stream);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_QUANTIZED_H_ */
