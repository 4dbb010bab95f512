/* A HIP runtime of version VERSION with no GPU. It prints what is registered with it. */
#include <stdio.h>

int hipRuntimeGetVersion(int* version) {
  *version = VERSION;
  return 0;
}

int hipGetDeviceCount(void) { return 100; }
int hipSetDevice(void) { return 100; }
int hipGetLastError(void) { return 0; }
const char* hipGetErrorString(void) { return "the fake has no GPU"; }

/* Fails once for each binary, as HIP does if one visible GPU has no code in it. */
const void* __hipRegisterFatBinary(const void* binary) {
  static const void* last;
  const void* handle = binary == last ? binary : NULL;
  last = binary;
  return handle;
}

/* A handle here is clang's description of the binary, which starts with the magic number "HIPF". */
static int is_handle(const unsigned* handle) { return handle != NULL && *handle == 0x48495046; }

void __hipRegisterFunction(const void* handle, const void* stub, const char* function, const char* name) {
  if (is_handle(handle) && stub != NULL && function != NULL) printf("kernel %s\n", name);
}

void __hipRegisterVar(const void* handle, const void* shadow, const char* name) {
  if (is_handle(handle) && shadow != NULL) printf("variable %s\n", name);
}
