/* A library whose all-reduce of 1000 elements never returns, nor its abort, nor its destroy after an
 * all-reduce of 500. It borrows everything else from Tutti, on which it depends. */

#include <rccl/rccl.h>
#include <unistd.h>

static _Atomic size_t latest_count;

static void hang(void) {
  for (;;) pause();
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  hang();
  return pncclCommAbort(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (latest_count == 500) hang();
  return pncclCommDestroy(comm);
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream) {
  latest_count = count;
  if (count == 1000) hang();
  return pncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream);
}
