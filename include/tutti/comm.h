/** @file
 * What a binding for another language needs beyond the RCCL and NCCL API, since it cannot call the GPU
 * runtime or read this build's headers.
 */
#ifndef TUTTI_COMM_H_
#define TUTTI_COMM_H_

#include "../rccl/rccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/** TUTTI_BACKEND as the library was built with it: "amd", "nvidia" or "host". */
const char* tuttiGetBackend(void);

/** ncclCommInitRankConfig on `device`, or on the current device if that is -1. Unless TUTTI_TIMEOUT is set,
 * `timeout` takes its place: the seconds to wait for a peer, or 0 for no limit. It is inherited with the
 * config. */
ncclResult_t tuttiCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, int device,
                               double timeout, ncclConfig_t* config);

/** Gives 1 if this rank's device reads the fp8 types in their FNUZ encodings, and 0 for the OCP ones. */
ncclResult_t tuttiCommUsesFnuz(ncclComm_t comm, int* fnuz);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_COMM_H_ */
