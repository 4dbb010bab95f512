/* A library whose all-reduce is right, but also copies its first element to half the output's size past its
 * end. It is for floats, and borrows everything else from Tutti, on which it depends. */

#include <rccl/rccl.h>

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream) {
  const ncclResult_t result = pncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream);
  float* past = (float*)recvbuff + count + count / 2;
  return result != ncclSuccess ? result : ncclBroadcast(recvbuff, past, 1, datatype, 0, comm, stream);
}
