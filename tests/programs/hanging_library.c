/* A library whose all-reduce never returns for 1000 elements. It borrows everything else from Tutti, on which
 * it depends. */

#include <rccl/rccl.h>
#include <unistd.h>

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream) {
  if (count == 1000) {
    for (;;) pause();
  }
  return pncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream);
}
