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

/// Sets machine.rules to the tuning file's rules for this configuration, if any. The same on all ranks.
void apply_tuning(const Tuning& tuning, std::span<const PeerInfo> infos, MachineModel& machine,
                  std::string_view label);

/// Null if tracing is off, or the trace cannot be written.
std::unique_ptr<trace::Recorder> start_trace(const InitArgs& init_args, const PeerTable& peer_table,
                                             Resources& resources);

}  // namespace tutti
