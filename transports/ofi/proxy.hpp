// The fabric transport: a rank's net staging, and its shares of the proxy threads that carry its FIFOs.
#pragma once

#include <chrono>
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
class ProxyClient;
struct Provider;

/// The NUMA node and CPUs nearest to a rank's device.
struct DeviceAffinity {
  std::optional<int> numa_node;
  std::set<int> cpus;
};

/// What a Proxy is made from.
struct Request {
  bootstrap::Session& session;
  const MachineModel& machine;  ///< must outlive the Proxy
  const Provider& provider;
  DeviceAffinity affinity;
  int index_on_device = 0;            ///< among the communicator's ranks in this process and on this device
  std::chrono::seconds host_timeout;  ///< how long writes to a peer may be stuck
  backend::Stream stream;
};

class Proxy {
 public:
  /// Collective. Expects the device to be current.
  Proxy(const Request& request, const Callbacks& callbacks);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  /// Drops what has not been sent.
  ~Proxy();

  /// Fills in the entries of DeviceComm::fifo_ends for ranks on other hosts.
  void fill_fifo_ends(std::span<FifoEnd> fifo_ends) const;
  [[nodiscard]] std::vector<ProxyFifo> proxy_fifos() const;

  [[nodiscard]] std::size_t staging_bytes() const;

  /// Such as "tcp on eth0".
  [[nodiscard]] const std::string& description() const { return description_; }

  /// Wakes the proxy threads that a launch of `blocks` blocks needs.
  void wake_up(std::uint32_t blocks);

  /// Waits until each peer has received everything that this rank sent or `has_left`, unless the communicator
  /// fails. After `timeout` it fails with ncclTimeout. Nothing may be sent afterwards.
  void finish_sends_and_close(const std::function<bool(int)>& has_left,
                              std::optional<std::chrono::duration<double>> timeout);

  /// For kernels on a CPU.
  [[nodiscard]] ProxyHooks& proxy_hooks() const;

 private:
  const MachineModel& machine_;
  int rank_;
  Callbacks callbacks_;
  std::string description_;
  std::unique_ptr<NetStaging> staging_;
  std::vector<std::unique_ptr<ProxyClient>> clients_;  ///< one per proxy thread; one in all on a CPU
};

}  // namespace tutti::ofi
