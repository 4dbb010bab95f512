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
      LogLevel::kInfo, Topic::kInit,
      fmt::format("{}: the stack limit was {} bytes and is {}; the kernels need {}; {}", label, *limit,
                  plan.limit, need, cliff ? fmt::format("the cliff is at {}", *cliff) : "there is no cliff"));
  if (!plan.warning.empty())
    write_log(LogLevel::kWarn, Topic::kInit, fmt::format("{}: {}", label, plan.warning));
  return device;
}

void apply_tuning(const Tuning& tuning, std::span<const Member> members, Machine& machine,
                  std::string_view label) {
  if (tuning.sections.empty()) return;
  if (machine.fabric) return complain("TUTTI_TUNING_FILE is ignored: its rules are for jobs on one host");
  for (const Member& member : members) {
    if (tuning.device == member.device.name.data()) continue;
    return complain(fmt::format("TUTTI_TUNING_FILE is ignored: it is for another machine, with {} and not {}",
                                tuning.device, member.device.name.data()));
  }
  const Layout layout{machine.geometry.ranks(), machine.medium, machine.geometry.channels()};
  machine.rules = tuning.rules_for(layout);
  write_log(LogLevel::kInfo, Topic::kInit,
            fmt::format("{}: TUTTI_TUNING_FILE has {} rules for {} ranks, {} and {} channels", label,
                        machine.rules.size(), layout.ranks, name_of(layout.medium), layout.channels));
}

std::unique_ptr<trace::Recorder> start_trace(const Application& application, const Company& company,
                                             Resources& resources) {
  const std::string& folder = application.settings.trace_folder;
  if (folder.empty()) return nullptr;
  try {
    const backend::DeviceInfo& device = company.member(company.rank()).device;
    trace::Timeline timeline(folder, {.communicator = company.member(0).venue.meeting,
                                      .name = application.config.name,
                                      .rank = company.rank(),
                                      .ranks = company.size(),
                                      .device = device.name.data()});
    resources.trace_log = backend::allocate_host_visible(sizeof(TraceLog));
    const Trace memory{resources.trace_tally, reinterpret_cast<TraceLog*>(resources.trace_log.get())};
    return std::make_unique<trace::Recorder>(std::move(timeline), memory, application.device,
                                             device.ticks_per_second);
  } catch (const Error& error) {
    complain(fmt::format("TUTTI_TRACE is ignored: {}", error.what()));  // a job is not stopped for its log
    return nullptr;
  }
}

}  // namespace tutti
