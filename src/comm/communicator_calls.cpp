#include "comm/communicator_calls.hpp"

#include <algorithm>
#include <utility>

#include "support/math.hpp"

namespace tutti {

void CommunicatorCalls::prepare(GroupPlan plan) {
  plan_ = std::move(plan);
  if (!has_messages()) return;
  const MachineModel& machine = communicator->machine();
  const auto padded_bytes = [this](std::size_t message) {
    return round_up(plan_.messages[message].bytes, kCacheLineBytes);
  };
  std::size_t bytes = backlog_bytes(machine, plan_.messages.size());
  for (const GroupStage& stage : plan_.stages) {
    for (const std::size_t message : stage.snapshots) bytes += padded_bytes(message);
  }

  backlog_ = communicator->launcher().reserve_workspace(bytes);
  for (const GroupStage& stage : plan_.stages) {
    for (const std::size_t message : stage.snapshots) {
      std::byte* const snapshot = backlog_ + (bytes -= padded_bytes(message));
      snapshots_[message] = {snapshot, std::exchange(plan_.messages[message].in, snapshot)};
    }
  }
  transfers_ = make_transfers(machine, communicator->rank(), plan_.messages);
}

// NOLINTBEGIN(misc-no-recursion): a stage waits only for those of earlier calls
void CommunicatorCalls::open_stage(std::span<CommunicatorCalls> all) {
  if (std::exchange(stage_is_open_, true)) return;
  const GroupStage& stage = plan_.stages[next_stage_];
  Launcher& launcher = communicator->launcher();
  for (const auto& [index, number] : stage.after) {
    CommunicatorCalls& other = all[index];
    while (other.next_stage_ <= number) other.launch_stage(1, all);
    if (other.launch_stream != launch_stream)
      other.communicator->launcher().add_dependency(other.launch_stream, launch_stream);
  }
  for (const std::size_t message : stage.snapshots) {
    const auto [to, from] = snapshots_.at(message);
    launcher.copy(to, from, plan_.messages[message].bytes, launch_stream);
  }
  for (const OneSided* put : stage.puts) launcher.launch(*put, launch_stream);
}

void CommunicatorCalls::launch_stage(std::size_t max_collectives, std::span<CommunicatorCalls> all) {
  open_stage(all);
  const GroupStage& stage = plan_.stages[next_stage_];
  Launcher& launcher = communicator->launcher();
  const auto move_messages = [&](Signal next_wait) {
    if (!stage.moves_messages) return;
    const TransferStage transfer_stage{next_stage_, std::exchange(transfers_begun_, true),
                                       stage.collective != nullptr, next_wait.peer, next_wait.wait_count};
    for (const TransferLaunch& launch :
         plan_transfers(communicator->machine(), transfers_, transfer_stage, backlog_))
      launcher.launch(launch, launch_stream);
  };
  const bool last = next_stage_ + 1 == plan_.stages.size();  // all messages are due in the last stage
  if (last || stage.waits.empty()) move_messages({});
  for (const OneSided* wait : stage.waits) {
    if (!last) move_messages(wait->signal);
    launcher.launch(*wait, launch_stream);
  }
  std::size_t stages = 1;
  if (stage.collective != nullptr) {
    stages = launcher.launch_fusable(
        std::span(collectives).subspan(launched_, fusable_collectives(max_collectives)), launch_stream);
    launched_ += stages;
  }
  next_stage_ += static_cast<std::uint32_t>(stages);
  stage_is_open_ = false;
}
// NOLINTEND(misc-no-recursion)

/// Counts the next stage's collective and those that follow with no other work between, up to `limit`.
std::size_t CommunicatorCalls::fusable_collectives(std::size_t limit) const {
  std::size_t count = 1;
  for (; count < std::min<std::size_t>(limit, Fusion::kCapacity); ++count) {
    const GroupStage& stage = plan_.stages[next_stage_ + count];
    if (stage.collective == nullptr || stage.moves_messages || !stage.after.empty() ||
        !stage.snapshots.empty() || !stage.puts.empty() || !stage.waits.empty()) {
      break;
    }
  }
  return count;
}

void CommunicatorCalls::launch_collectives(std::size_t end, std::span<CommunicatorCalls> all) {
  for (const std::size_t before = launched_; launched_ == before;) launch_stage(end - before, all);
}

void CommunicatorCalls::launch_rest(std::span<CommunicatorCalls> all) {
  while (next_stage_ < plan_.stages.size()) launch_stage(1, all);
}

}  // namespace tutti
