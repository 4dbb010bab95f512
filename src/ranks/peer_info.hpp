// What each rank tells the others at init, and what all of them conclude from it.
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
struct Member {
  std::uint64_t process = 0;
  backend::DeviceInfo device;
  std::array<std::uint64_t, 16> cores{};  ///< a bit for each that the rank's thread may run on
  bootstrap::Invitation venue;
  std::uint64_t host_id = 0;  ///< a hash of NCCL_HOSTID
  Choice choice;
  std::uint64_t tuning = 0;  ///< Tuning::hash()
  Limits limits;
  std::uint32_t share = Limits::kNone;  ///< Application::share
  bool peer_memory = true;

  [[nodiscard]] std::uint64_t machine() const { return venue.host; }
  /// NCCL_HOSTID can make several hosts of one machine.
  [[nodiscard]] std::uint64_t host() const { return mix(machine(), host_id); }
  [[nodiscard]] bool shares_device_with(const Member& other) const {
    return machine() == other.machine() && device.bus_id == other.device.bus_id;
  }
};

Member describe_self(const Application& application, const backend::DeviceInfo& device,
                     const bootstrap::Invitation& venue, std::uint64_t tuning);

/// Throws ncclInvalidUsage if the ranks cannot work together.
MachineFacts agree_on_facts(std::span<const Member> members);

/// That `self`, one of `members`, can count on beside the one for its own thread.
int spare_cores(std::span<const Member> members, const Member& self);
/// On the machine of `self`, one of `members`.
bool outnumber_cores(std::span<const Member> members, const Member& self);
bool in_one_process(std::span<const Member> members);
bool on_one_host(std::span<const Member> members);

/// The compute units that `self`, one of `members`, can count on while all ranks on its device run.
std::uint32_t fair_share(std::span<const Member> members, const Member& self);

/// Whether another rank in the process of `self`, one of `members`, uses the same device.
bool shares_device_in_process(std::span<const Member> members, const Member& self);

}  // namespace tutti
