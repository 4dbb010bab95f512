// The steps of init that settings ask for. Each expects the device to be current. `label` is for messages.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "connect/resources.hpp"
#include "ranks/init_args.hpp"
#include "ranks/peer_table.hpp"
#include "settings/tuning_file.hpp"
#include "trace/recorder.hpp"

namespace tutti {

/// Loads the kernels and sizes the stack limit.
backend::DeviceInfo prepare_device(StackPolicy policy, std::string_view label);

/// Gives the machine the rules that were measured for its like, if there are any. All ranks get the same.
void apply_tuning(const Tuning& tuning, std::span<const PeerInfo> infos, MachineModel& machine,
                  std::string_view label);

/// Null if no trace is wanted, or none can be written.
std::unique_ptr<trace::Recorder> start_trace(const InitArgs& init_args, const PeerTable& peer_table,
                                             Resources& resources);

}  // namespace tutti
