#include "backend/hip/binding.hpp"

#include <dlfcn.h>
#include <hip/hip_version.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "support/error.hpp"
#include "support/hip.hpp"

namespace tutti::backend {
namespace {

/// Across these major versions, the functions in forwarders.cpp and their types have the same ABI.
constexpr int kOldestHip = 6;
constexpr int kNewestHip = std::max(7, HIP_VERSION_MAJOR);

/// `runtime` is a handle for dlsym.
template <class Function>
Function* find_in(void* runtime, const char* name) {
  void* address = dlsym(runtime, name);
  if (address == nullptr) fail(ncclSystemError, "the HIP runtime has no {}", name);
  return reinterpret_cast<Function*>(address);
}

/// Opens a runtime that is already loaded, perhaps with RTLD_LOCAL. Wheels add a suffix to its file name.
void* open_loaded_runtime() {
  const char* path = nullptr;
  const auto match_runtime = [](dl_phdr_info* library, std::size_t /*bytes*/, void* found) {
    const char* slash = std::strrchr(library->dlpi_name, '/');
    if (slash == nullptr || !std::string_view(slash).starts_with("/libamdhip64")) return 0;
    *static_cast<const char**>(found) = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(match_runtime, static_cast<void*>(&path));
  return path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_NOLOAD);
}

/// First tries the major version that Tutti was built with, on the search path and
/// in its build-time directory.
void* open_system_runtime() {
  const auto file = [](int major) { return fmt::format("libamdhip64.so.{}", major); };
  std::vector candidates{file(HIP_VERSION_MAJOR), TUTTI_HIP_FOLDER "/" + file(HIP_VERSION_MAJOR)};
  for (int major = kNewestHip; major >= kOldestHip; --major) {
    if (major != HIP_VERSION_MAJOR) candidates.push_back(file(major));
  }
  std::string reasons;
  for (const std::string& candidate : candidates) {
    if (void* runtime = dlopen(candidate.c_str(), RTLD_NOW | RTLD_GLOBAL)) return runtime;
    reasons += fmt::format("; {}", dlerror());
  }
  fail(ncclSystemError, "this process has no HIP runtime, and none can be loaded; install ROCm{}", reasons);
}

void* choose_runtime() {
  if (dlsym(RTLD_DEFAULT, "hipRuntimeGetVersion") != nullptr) return RTLD_DEFAULT;
  void* loaded = open_loaded_runtime();
  return loaded != nullptr ? loaded : open_system_runtime();
}

void check_version(void* runtime) {
  auto* const get_version = find_in<decltype(hipRuntimeGetVersion)>(runtime, "hipRuntimeGetVersion");
  Dl_info origin{.dli_fname = "this process"};
  dladdr(reinterpret_cast<void*>(get_version), &origin);
  int version = 0;
  if (get_version(&version) != hipSuccess) {
    fail(ncclSystemError, "the HIP runtime in {} does not tell its version", origin.dli_fname);
  }
  if (const int major = version / 10'000'000; major < kOldestHip || major > kNewestHip) {
    fail(ncclSystemError, "{} is HIP {}.{}, and this build of Tutti needs HIP {} to {}", origin.dli_fname,
         major, version / 100'000 % 100, kOldestHip, kNewestHip);
  }
}

/// The device code of one source file, and the registrations of its kernels and variables.
struct Module {
  const void* binary;
  std::vector<std::function<void(void* runtime, void** handle)>> registrations;
};

/// Filled by static constructors. Never destroyed: the first use of HIP may come while the process exits.
std::list<Module>& modules() {
  static auto& all = *new std::list<Module>;
  return all;
}

template <class... Arguments>
void defer(const char* function, Module* module, Arguments... arguments) {
  module->registrations.emplace_back([=](void* runtime, void** handle) {
    find_in<void(void**, Arguments...)>(runtime, function)(handle, arguments...);
  });
}

void register_modules(void* runtime) {
  for (const Module& module : modules()) {
    auto* const register_binary = find_in<void**(const void*)>(runtime, "__hipRegisterFatBinary");
    void** handle = register_binary(module.binary);
    // An initialized runtime returns NULL if the binary has no code for some visible GPU, such as an
    // integrated one. It still keeps the code for the other GPUs, and returns the handle on a second call.
    if (handle == nullptr) handle = register_binary(module.binary);
    if (handle == nullptr) continue;  // load_kernels() reports that the kernels are missing
    for (const auto& registration : module.registrations) registration(runtime, handle);
  }
}

}  // namespace

void* hip_function(const char* name) {
  static void* const runtime = [] {
    void* chosen = choose_runtime();
    check_version(chosen);
    register_modules(chosen);
    return chosen;
  }();
  return find_in<void>(runtime, name);
}

// What clang's static constructors and destructors call for each file with device code.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

Module* __hipRegisterFatBinary(const void* binary) { return &modules().emplace_back(Module{binary, {}}); }

void __hipRegisterFunction(Module* module, const void* stub, char* function, const char* name,
                           unsigned max_threads, void* thread, void* block, void* block_size, void* grid_size,
                           int* wave_size) {
  defer(__func__, module, stub, function, name, max_threads, thread, block, block_size, grid_size, wave_size);
}

void __hipRegisterVar(Module* module, void* shadow, char* host_name, char* device_name, int is_extern,
                      std::size_t bytes, int is_constant, int is_global) {
  defer(__func__, module, shadow, host_name, device_name, is_extern, bytes, is_constant, is_global);
}

/// Not forwarded. Tutti is never unloaded, and at exit a runtime loaded after Tutti has already shut down.
void __hipUnregisterFatBinary(Module* /*module*/) {}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace tutti::backend
