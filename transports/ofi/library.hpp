// libfabric, which is loaded only when a job spans hosts. All but these of its calls are inline.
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

/// Throws if it cannot be loaded. It is never unloaded.
const Library& library();

/// Why it cannot be loaded; empty if it can.
std::string library_problem();

/// Throws "cannot <action>: ..." if `result` is an error.
void check(long result, std::string_view action);

/// Providers install handlers for fatal signals as they load and open. This puts the application's back.
class SignalHandlerGuard {
 public:
  SignalHandlerGuard();
  SignalHandlerGuard(const SignalHandlerGuard&) = delete;
  SignalHandlerGuard& operator=(const SignalHandlerGuard&) = delete;
  ~SignalHandlerGuard();

 private:
  static constexpr std::array kSignals{SIGINT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM};

  std::unique_lock<std::recursive_mutex> lock_;  ///< or another thread might save a provider's
  std::array<struct sigaction, kSignals.size()> actions_{};
};

}  // namespace tutti::ofi
