// What each rank tells the others at init, and what all of them conclude from it.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/runtime.hpp"
#include "comm/application.hpp"
#include "plan/machine.hpp"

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
};

Member describe_self(const Application& application, const backend::DeviceInfo& device,
                     const bootstrap::Invitation& venue, std::uint64_t tuning);

/// Throws ncclInvalidUsage if the ranks cannot work together. `staged` says that the windows are in
/// host memory.
MachineFacts agree_on_facts(std::span<const Member> members, bool staged);

bool outnumber_cores(std::span<const Member> members);
bool in_one_process(std::span<const Member> members);

/// Whether the ranks' settings allow that.
bool may_map_each_other(std::span<const Member> members);

/// The compute units that `self`, one of `members`, can count on while all ranks on its device run.
std::uint32_t fair_share(std::span<const Member> members, const Member& self);

/// Whether another rank in the process of `self`, one of `members`, uses the same device.
bool shares_device_in_process(std::span<const Member> members, const Member& self);

}  // namespace tutti
