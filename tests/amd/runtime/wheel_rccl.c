/* Stands for the RCCL in a wheel. */

int ncclGetVersion(int* version) {
  *version = 1;
  return 0;
}

int ncclCommInitAll(void) { return 0; }
const char* ncclGetLastError(void) { return "the wheel's RCCL"; }
