/** @file
 * Creates a communicator from an MPI communicator. Header-only: the library itself does not link MPI.
 */
#ifndef TUTTI_MPI_H_
#define TUTTI_MPI_H_

#include <mpi.h>
#include <string.h>

#include "../rccl/rccl.h"

/** Collective over `mpi`. Makes a communicator with the same ranks, on the current device. `config` may be
 * NULL. An error from MPI gives ncclSystemError. */
static inline ncclResult_t tuttiCommInitMpi(ncclComm_t* comm, MPI_Comm mpi, ncclConfig_t* config) {
  int rank = 0;
  int ranks = 0;
  struct {
    ncclResult_t result; /* travels with the id, so that no rank waits for a rank 0 that has failed */
    ncclUniqueId id;
  } first;
  memset(&first, 0, sizeof first);

  if (MPI_Comm_rank(mpi, &rank) != MPI_SUCCESS || MPI_Comm_size(mpi, &ranks) != MPI_SUCCESS)
    return ncclSystemError;
  if (rank == 0) first.result = ncclGetUniqueId(&first.id);
  if (MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, mpi) != MPI_SUCCESS) return ncclSystemError;
  if (first.result != ncclSuccess) return first.result;
  return ncclCommInitRankConfig(comm, ranks, first.id, rank, config);
}

#endif /* TUTTI_MPI_H_ */
