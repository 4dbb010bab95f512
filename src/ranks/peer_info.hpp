// What each rank publishes at init, and the facts that all ranks derive from it.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/runtime.hpp"
#include "plan/machine.hpp"
#include "ranks/init_args.hpp"
#include "support/math.hpp"

namespace tutti {

/// Plain data: ranks exchange it.
struct PeerInfo {
  std::uint64_t process = 0;  ///< process_identity()
  backend::DeviceInfo device;
  std::array<std::uint64_t, 16> cores{};  ///< the CPU affinity mask of the rank's thread
  bootstrap::BootstrapHandle listener;
  std::uint64_t host_id = 0;  ///< a hash of NCCL_HOSTID and the IPC namespace
  VariantChoice choice;
  std::uint64_t tuning_hash = 0;  ///< Tuning::hash()
  CommLimits limits;
  std::uint32_t compute_unit_quota = CommLimits::kNone;  ///< InitArgs::compute_unit_quota
  std::uint32_t earlier_communicators = 0;               ///< DeviceUse::earlier()
  bool peer_memory = true;                               ///< Settings::peer_memory

  /// Identifies the physical machine.
  [[nodiscard]] std::uint64_t machine() const { return listener.machine; }
  /// NCCL_HOSTID splits one machine into several hosts. So do containers that cannot share memory.
  [[nodiscard]] std::uint64_t host() const { return hash_combine(machine(), host_id); }
  [[nodiscard]] bool shares_device_with(const PeerInfo& other) const {
    return machine() == other.machine() && device.bus_id == other.device.bus_id;
  }
};

/// This rank's record.
PeerInfo describe_self(const InitArgs& init_args, const backend::DeviceInfo& device,
                       const bootstrap::BootstrapHandle& listener, std::uint64_t tuning_hash);

/// Combines all ranks' records. Throws ncclInvalidUsage if the ranks cannot work together.
MachineFacts agree_on_facts(std::span<const PeerInfo> infos);

/// The cores that `self`, one of `infos`, can count on in addition to the core for its own thread.
int spare_cores(std::span<const PeerInfo> infos, const PeerInfo& self);
/// Whether the machine of `self`, one of `infos`, has more ranks than usable cores.
bool outnumber_cores(std::span<const PeerInfo> infos, const PeerInfo& self);
bool in_one_process(std::span<const PeerInfo> infos);
bool on_one_host(std::span<const PeerInfo> infos);

/// The compute units that `self`, one of `infos`, can count on while all ranks on its device run.
std::uint32_t compute_unit_quota(std::span<const PeerInfo> infos, const PeerInfo& self);

/// Whether another rank in the process of `self`, one of `infos`, uses the same device.
bool shares_device_in_process(std::span<const PeerInfo> infos, const PeerInfo& self);
/// The number of such ranks below `rank`.
int index_on_device(std::span<const PeerInfo> infos, int rank);

}  // namespace tutti
