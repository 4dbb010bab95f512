#include "backend/ranges.hpp"

#include <dlfcn.h>
#include <tutti/config.h>

#include <cstdlib>

#if TUTTI_BACKEND_NVIDIA
#include <nvtx3/nvToolsExt.h>
#endif

namespace tutti::backend {

Profiler find_profiler() {
#if TUTTI_BACKEND_NVIDIA
  if (std::getenv("NVTX_INJECTION64_PATH") != nullptr) return {nvtxRangePushA, nvtxRangePop};
#endif
  // rocprofv3 preloads the ROCTX library when it traces markers.
  void* push = dlsym(RTLD_DEFAULT, "roctxRangePushA");
  void* pop = dlsym(RTLD_DEFAULT, "roctxRangePop");
  if (push == nullptr || pop == nullptr) return {};
  return {reinterpret_cast<int (*)(const char*)>(push), reinterpret_cast<int (*)()>(pop)};
}

}  // namespace tutti::backend
