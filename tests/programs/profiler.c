/* Stands in for a vendor's profiler, and prints each range as <name>. */

#include <stdio.h>
#include <tutti/config.h>

int roctxRangePushA(const char* name) { return fprintf(stderr, "<%s", name); }
int roctxRangePop(void) { return fputc('>', stderr); }

#if TUTTI_BACKEND_NVIDIA

#include <nvtx3/nvToolsExt.h>

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks* callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable functions = NULL;
  unsigned count = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count)) return 0;
  *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)(void (*)(void))roctxRangePushA;
  *functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)(void (*)(void))roctxRangePop;
  return 1;
}

#endif
