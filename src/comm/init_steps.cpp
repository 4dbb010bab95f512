#include "comm/init_steps.hpp"

#include <mutex>

#include "topology/stack_cliff.hpp"

namespace tutti {

backend::DeviceInfo prepare_device(StackPolicy policy, std::string_view label) {
  const std::size_t need = backend::load_kernels();
  const backend::DeviceInfo device = backend::describe_device();

  static std::mutex mutex;  // the limit belongs to the process, and ranks may be its threads
  const std::scoped_lock lock(mutex);
  const std::optional<std::size_t> limit = backend::stack_limit();
  if (!limit) return device;
  const auto cliff = predict_cliff({device.target.data(), device.bus_id.data(), device.compute_units});
  const StackPlan plan = plan_stack(policy, {need, *limit, cliff});
  if (plan.limit != *limit) backend::set_stack_limit(plan.limit);

  write_log(
      LogLevel::kInfo, LogSubsystem::kInit,
      fmt::format("{}: the stack limit was {} bytes and is {}; the kernels need {}; {}", label, *limit,
                  plan.limit, need, cliff ? fmt::format("the cliff is at {}", *cliff) : "there is no cliff"));
  if (!plan.warning.empty())
    write_log(LogLevel::kWarn, LogSubsystem::kInit, fmt::format("{}: {}", label, plan.warning));
  return device;
}

void apply_tuning(const Tuning& tuning, std::span<const PeerInfo> infos, MachineModel& machine,
                  std::string_view label) {
  if (tuning.sections.empty()) return;
  for (const PeerInfo& info : infos) {
    if (tuning.device == info.device.name.data()) continue;
    return warn_once(
        fmt::format("TUTTI_TUNING_FILE is ignored: it is for another machine, with {} and not {}",
                    tuning.device, info.device.name.data()));
  }
  const TuningKey key = TuningKey::of(machine);
  machine.rules = tuning.rules_for(key);
  write_log(
      LogLevel::kInfo, LogSubsystem::kInit,
      fmt::format("{}: TUTTI_TUNING_FILE has {} rules for {}", label, machine.rules.size(), key.text()));
}

std::unique_ptr<trace::Recorder> start_trace(const InitArgs& init_args, const PeerTable& peer_table,
                                             Resources& resources) {
  const std::string& folder = init_args.settings.trace_folder;
  if (folder.empty()) return nullptr;
  try {
    const backend::DeviceInfo& device = peer_table.info(peer_table.rank()).device;
    trace::Timeline timeline(folder, {.communicator = peer_table.info(0).listener.exchange_id,
                                      .name = init_args.config.name,
                                      .rank = peer_table.rank(),
                                      .ranks = peer_table.size(),
                                      .device = device.name.data()});
    resources.trace_log = backend::allocate_host_visible(sizeof(TraceLog));
    const Trace memory{resources.trace_totals, reinterpret_cast<TraceLog*>(resources.trace_log.get())};
    return std::make_unique<trace::Recorder>(std::move(timeline), memory, init_args.device,
                                             device.ticks_per_second);
  } catch (const Error& error) {
    warn_once(fmt::format("TUTTI_TRACE is ignored: {}", error.what()));  // tracing must not fail the init
    return nullptr;
  }
}

}  // namespace tutti
