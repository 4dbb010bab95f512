// Orders the calls of a group. The results must be those of call order, and yet a peer may need a message at
// any point, since it may have grouped its own calls in another way.
//
// So each communicator's calls are cut into stages, and a message may move in every stage from the first that
// its buffer allows to the last before a call needs it. A stage ends with a collective, or where a call has
// to wait for a receive or for another communicator. A send whose buffer a later call overwrites is copied
// aside, and so holds up nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/conflicts.hpp"
#include "plan/operation.hpp"

namespace tutti {

/// Its parts run in this order.
struct GroupStage {
  struct Name {
    std::size_t communicator;
    std::uint32_t stage;
  };

  std::vector<Name> after{};             ///< stages of other communicators that must have ended
  std::vector<std::size_t> snapshots{};  ///< the sends that are copied aside, by index
  std::vector<const OneSided*> puts{};   ///< and signals
  bool moves_messages = false;
  std::vector<const OneSided*> waits{};  ///< for signals
  const Collective* collective = nullptr;
};

/// One communicator's part of a group.
struct GroupPlan {
  std::vector<GroupStage> stages = std::vector<GroupStage>(1);
  std::vector<Message> messages;  ///< with their stages filled in
};

/// By GroupedCall::communicator.
std::vector<GroupPlan> plan_group(std::span<const GroupedCall> calls, std::size_t communicators);

}  // namespace tutti
