// The ranks of a communicator agree on a provider that passes the link test, and on the fabric's speed.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "bootstrap/session.hpp"
#include "ofi/provider.hpp"
#include "plan/machine.hpp"

namespace tutti::ofi {

class ProxyThread;

struct SelectionRequest {
  bootstrap::Session& session;
  const Placement& placement;
  ProviderRequest providers;
  std::uint32_t socket_threads = 1;  ///< the proxy threads that this rank can afford over TCP
  // See ProxyThread::Request.
  int index_on_device = 0;
  std::set<int> cpus;
  bool kernels_progress = false;
};

/// The same on all ranks, but for the provider's NIC.
struct Selection {
  Provider provider;
  std::uint32_t socket_threads = 0;  ///< 0 unless the provider is TCP
  FabricSpeed nominal_speed{};
  FabricSpeed measured_speed{};
  std::shared_ptr<ProxyThread> tested_thread{};  ///< keeps the tested endpoints open for the Proxy
};

/// Collective. Expects the device to be current. Takes the best provider that all ranks have, or TCP with a
/// warning if that fails the link test.
Selection select_fabric(const SelectionRequest& request);

}  // namespace tutti::ofi
