#include "ofi/library.hpp"

#include <dlfcn.h>

#include "support/error.hpp"

namespace tutti::ofi {
namespace {

template <class Function>
void find(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (function == nullptr) fail(ncclSystemError, "libfabric.so.1 has no {}", name);
}

Library load() {
  const SignalHandlerGuard signal_guard;
  // Before Linux 5.13, a fork can take registered pages from the NIC unless this has been called first.
  if (void* verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (auto* fork_init = reinterpret_cast<int (*)()>(dlsym(verbs, "ibv_fork_init"))) fork_init();
  }
  void* handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ncclSystemError, "jobs across hosts need libfabric: {}", dlerror());
  Library loaded{};
  find(handle, "fi_version", loaded.version);
  find(handle, "fi_getinfo", loaded.getinfo);
  find(handle, "fi_dupinfo", loaded.dupinfo);
  find(handle, "fi_freeinfo", loaded.freeinfo);
  find(handle, "fi_fabric", loaded.fabric);
  find(handle, "fi_strerror", loaded.strerror);
  return loaded;
}

std::recursive_mutex& signal_guard_mutex() {
  static auto& mutex = *new std::recursive_mutex;  // an init may still run at exit
  return mutex;
}

}  // namespace

const Library& library() {
  static const Library loaded = load();
  return loaded;
}

std::string library_problem() {
  try {
    library();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

void check(long result, std::string_view action) {
  if (result < 0)
    fail(ncclSystemError, "cannot {}: {}", action, library().strerror(static_cast<int>(-result)));
}

SignalHandlerGuard::SignalHandlerGuard() : lock_(signal_guard_mutex()) {
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals.at(i), nullptr, &actions_.at(i));
}

SignalHandlerGuard::~SignalHandlerGuard() {
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals.at(i), &actions_.at(i), nullptr);
}

}  // namespace tutti::ofi
