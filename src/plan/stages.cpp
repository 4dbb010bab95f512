#include "plan/stages.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace tutti {
namespace {

using Role = Transfer::Role;

class GroupPlanner {
 public:
  GroupPlanner(std::span<const GroupedCall> calls, std::size_t communicators)
      : calls_(calls), plans_(communicators), pending_waits_(communicators), states_(calls.size()) {}

  std::vector<GroupPlan> plan() && {
    const std::vector<Conflict> conflicts = find_conflicts(calls_);
    auto conflict = conflicts.begin();
    for (std::size_t index = 0; index < calls_.size(); ++index) {
      if (is_wait(*calls_[index].operation)) {
        pending_waits_[calls_[index].communicator].push_back(index);
        continue;
      }
      const auto* one_sided = std::get_if<OneSided>(calls_[index].operation);
      Queue* queue = queue_of(index);
      CallState& state = states_[index];
      if (queue != nullptr) state = {.first = queue->first, .number = queue->length++};
      for (; conflict != conflicts.end() && conflict->later == index; ++conflict)
        state.first = std::max(state.first, resolve(*conflict));
      if (queue != nullptr) queue->first = state.first;
      if (state.swapped) states_[index - 1].first = queue_of(index - 1)->first = state.first;

      const std::size_t owner = calls_[index].communicator;
      if (one_sided != nullptr) plans_[owner].stages[state.first].puts.push_back(one_sided);
      if (const auto* collective = std::get_if<Collective>(calls_[index].operation)) {
        state.first = current_stage(owner);
        plans_[owner].stages.back().collective = collective;
        plans_[owner].stages.emplace_back();
      }
    }
    for (std::size_t index = 0; index < calls_.size(); ++index) add_message(index);
    for (std::size_t owner = 0; owner < plans_.size(); ++owner) {
      place_waits(owner);
      mark_blocking_stages(plans_[owner]);
    }
    return std::move(plans_);
  }

 private:
  static constexpr std::uint32_t kEnd = UINT32_MAX;

  struct CallState {
    std::uint32_t first = 0;    ///< the first stage in which the call may run
    std::uint32_t last = kEnd;  ///< the last stage; set for a receive or a wait that a later call needs
    std::size_t number = 0;     ///< position in the call's Queue
    bool overwritten = false;   ///< a later call overwrites this send's buffer
    bool swapped = false;       ///< the matching receive of an in-place swap overwrites this send's buffer
  };

  /// Calls that must stay in order: the messages of one FIFO, or a communicator's puts and signals.
  struct Queue {
    std::uint32_t first = 0;
    std::size_t length = 0;
  };

  [[nodiscard]] const Message* message_of(std::size_t index) const {
    return std::get_if<Message>(calls_[index].operation);
  }
  [[nodiscard]] std::uint32_t current_stage(std::size_t communicator) const {
    return static_cast<std::uint32_t>(plans_[communicator].stages.size() - 1);
  }

  /// Null for a collective.
  Queue* queue_of(std::size_t index) {
    if (is_collective(*calls_[index].operation)) return nullptr;
    const Message* message = message_of(index);
    const Role role = message != nullptr ? message->role : Role::kCopy;
    return &queues_[{calls_[index].communicator, role, message != nullptr ? message->peer : 0}];
  }

  /// Whether `send` and `receive` are the n-th send to a peer and the n-th receive from it,
  /// on the same buffer.
  [[nodiscard]] bool swap_in_place(std::size_t send, std::size_t receive) const {
    const Message* sent = message_of(send);
    const Message* received = message_of(receive);
    return sent != nullptr && received != nullptr &&
           calls_[send].communicator == calls_[receive].communicator && sent->role == Role::kSend &&
           received->role == Role::kReceive && sent->peer == received->peer && sent->in == received->out &&
           sent->bytes == received->bytes && states_[send].number == states_[receive].number;
  }

  /// An in-place swap that lists the receive first. In call order, two ranks that both do so would deadlock.
  [[nodiscard]] bool is_swap_with_receive_first(std::size_t receive, std::size_t send) const {
    return send == receive + 1 && swap_in_place(send, receive) && !message_of(send)->in_all_to_all &&
           !message_of(receive)->in_all_to_all;
  }

  /// The first stage of communicator `waiter` that starts after `stage` of communicator `owner` has ended.
  std::uint32_t after(std::size_t waiter, std::size_t owner, std::uint32_t stage) {
    if (stage == current_stage(owner)) plans_[owner].stages.emplace_back();
    if (waiter == owner) return stage + 1;
    plans_[waiter].stages.push_back({.after = {{owner, stage}}});
    return current_stage(waiter);
  }

  /// Assigns the communicator's pending waits for signals to its current stage.
  void place_waits(std::size_t communicator) {
    for (const std::size_t index : std::exchange(pending_waits_[communicator], {})) {
      states_[index].last = current_stage(communicator);
      plans_[communicator].stages.back().waits.push_back(std::get_if<OneSided>(calls_[index].operation));
    }
  }

  /// Returns the first stage in which `conflict.later` may run.
  std::uint32_t resolve(const Conflict& conflict) {
    const std::size_t owner = calls_[conflict.earlier].communicator;
    const std::size_t waiter = calls_[conflict.later].communicator;
    CallState& earlier = states_[conflict.earlier];
    const Message* message = message_of(conflict.earlier);

    if (is_wait(*calls_[conflict.earlier].operation)) {
      if (earlier.last == kEnd) place_waits(owner);
      return after(waiter, owner, earlier.last);
    }
    if (message != nullptr && message->role == Role::kReceive) {
      if (is_swap_with_receive_first(conflict.earlier, conflict.later)) {
        states_[conflict.later].swapped = true;
        return earlier.first;
      }
      earlier.last = std::min(earlier.last, current_stage(owner));
      return waiter == owner && is_collective(*calls_[conflict.later].operation)
                 ? 0
                 : after(waiter, owner, earlier.last);
    }
    if (message != nullptr)
      (swap_in_place(conflict.earlier, conflict.later) ? earlier.swapped : earlier.overwritten) = true;
    // A snapshot or a put has read its source before anything else in its stage runs.
    const bool done_at_start =
        waiter == owner && !is_collective(*calls_[conflict.earlier].operation) && !conflict.earlier_writes;
    return done_at_start ? earlier.first : after(waiter, owner, earlier.first);
  }

  void add_message(std::size_t index) {
    const Message* message = message_of(index);
    if (message == nullptr) return;
    const CallState& state = states_[index];
    GroupPlan& plan = plans_[calls_[index].communicator];
    const std::uint32_t last = std::min(state.last, current_stage(calls_[index].communicator));
    // With one stage, a swap's receive can follow its send piece by piece. With several, the peer may receive
    // the send only in a later stage, so the send needs a snapshot.
    if (state.overwritten || (state.swapped && plan.stages.size() > 1))
      plan.stages[state.first].snapshots.push_back(plan.messages.size());
    plan.stages[last].moves_messages = true;
    plan.messages.emplace_back(*message).stages = {state.first, last};
  }

  /// A stage that blocks in a collective or a wait for signals must also progress any message that is active.
  static void mark_blocking_stages(GroupPlan& plan) {
    if (plan.messages.empty() || plan.stages.size() == 1) return;
    std::vector<int> changes(plan.stages.size() + 1);
    for (const Message& message : plan.messages) {
      ++changes[message.stages.first];
      --changes[message.stages.last + 1];
    }
    int active = 0;
    for (std::size_t number = 0; number < plan.stages.size(); ++number) {
      active += changes[number];
      GroupStage& stage = plan.stages[number];
      if (active > 0 && (stage.collective != nullptr || !stage.waits.empty())) stage.moves_messages = true;
    }
  }

  std::span<const GroupedCall> calls_;
  std::vector<GroupPlan> plans_;
  std::vector<std::vector<std::size_t>> pending_waits_;  ///< by communicator: waits that have no stage yet
  std::vector<CallState> states_;                        ///< indexed like calls_
  std::map<std::tuple<std::size_t, Role, int>, Queue> queues_;
};

}  // namespace

std::vector<GroupPlan> plan_group(std::span<const GroupedCall> calls, std::size_t communicators) {
  return GroupPlanner(calls, communicators).plan();
}

}  // namespace tutti
