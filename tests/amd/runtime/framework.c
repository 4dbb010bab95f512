/* Stands for libtorch_hip.so. Making a communicator calls HIP, and fails where no GPU is visible. */
#include <rccl/rccl.h>
#include <stdio.h>

void use_rccl(void) {
  int version = 0;
  ncclComm_t comm = NULL;
  ncclGetVersion(&version);
  const ncclResult_t result = ncclCommInitAll(&comm, 1, NULL);
  printf("version %d, result %d: %s\n", version, result, ncclGetLastError(NULL));
}
