// Loads libfabric at run time, only when a job spans hosts. Its calls that are not listed here are inline.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <array>
#include <csignal>
#include <mutex>
#include <string>
#include <string_view>

namespace tutti::ofi {

struct Library {
  decltype(&fi_version) version;
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_fabric) fabric;
  decltype(&fi_strerror) strerror;
};

/// Throws if libfabric cannot be loaded. It is never unloaded.
const Library& library();

/// Why libfabric cannot be loaded; empty if it can.
std::string library_problem();

/// Throws "cannot <action>: ..." if `result` is an error.
void check(long result, std::string_view action);

/// Restores the application's handlers for fatal signals, which providers replace when they load and open.
class SignalHandlerGuard {
 public:
  SignalHandlerGuard();
  SignalHandlerGuard(const SignalHandlerGuard&) = delete;
  SignalHandlerGuard& operator=(const SignalHandlerGuard&) = delete;
  ~SignalHandlerGuard();

 private:
  static constexpr std::array kSignals{SIGINT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM};

  /// Keeps another thread's guard from saving a provider's handlers as the application's.
  std::unique_lock<std::recursive_mutex> lock_;
  std::array<struct sigaction, kSignals.size()> actions_{};
};

}  // namespace tutti::ofi
