// The fabric transport: a rank's net staging, and the proxy threads that carry its FIFOs to other hosts.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"
#include "ofi/callbacks.hpp"
#include "plan/machine.hpp"

namespace tutti::ofi {

class NetStaging;
class ProxyThread;
struct Provider;
struct ProviderRequest;

/// The NIC, NUMA node and CPUs nearest to a rank's device.
struct DeviceAffinity {
  std::string nic;              ///< the NIC's PCI address
  bool nic_has_access = false;  ///< to the device's memory
  std::optional<int> numa_node;
  std::set<int> cpus;
};

/// Collective. The best of rank 0's providers that all ranks have.
Provider agree_on_provider(bootstrap::Session& session, const ProviderRequest& request);

struct Request {
  bootstrap::Session& session;
  const MachineModel& machine;  ///< must outlive the Proxy
  const Provider& provider;
  DeviceAffinity affinity;
  backend::Stream stream;
};

class Proxy {
 public:
  /// Collective. Expects the device to be current.
  Proxy(const Request& request, const Callbacks& callbacks);
  ~Proxy();

  /// Fills in the entries of DeviceComm::fifo_ends for ranks on other hosts.
  void fill_fifo_ends(std::span<FifoEnd> fifo_ends) const;
  [[nodiscard]] std::vector<ProxyFifo> proxy_fifos() const;

  [[nodiscard]] std::size_t staging_bytes() const;

  /// Such as "tcp on eth0".
  [[nodiscard]] const std::string& description() const { return description_; }

  /// Wakes the proxy threads that a launch of `blocks` blocks needs.
  void wake_up(std::uint32_t blocks);

  /// Waits until the peers have received everything that this rank sent. Nothing may be sent afterwards.
  void finish_sends_and_close();

  /// For kernels on a CPU.
  [[nodiscard]] ProxyHooks& proxy_hooks() const;

 private:
  const MachineModel& machine_;
  int rank_;
  std::string description_;
  std::unique_ptr<NetStaging> staging_;
  std::vector<std::unique_ptr<ProxyThread>> threads_;  ///< exactly one if kernels run on a CPU
};

}  // namespace tutti::ofi
