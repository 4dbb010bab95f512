// Orders the calls of a group. The results must equal those of running the calls in order. Yet a peer may
// need any message at any point, because the peer may have grouped its calls differently.
//
// So each communicator's calls are divided into stages. A message may progress in every stage from the first
// in which its buffer is ready to the last before another call depends on it. A stage ends with a collective,
// or where a call must wait for a receive or for another communicator. If a later call overwrites a send's
// buffer, the send uses a snapshot (a temporary copy), and so blocks nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/conflicts.hpp"
#include "plan/operation.hpp"

namespace tutti {

/// The members run in the order in which they are declared.
struct GroupStage {
  struct Name {
    std::size_t communicator;
    std::uint32_t stage;
  };

  std::vector<Name> after{};             ///< stages of other communicators that must end first
  std::vector<std::size_t> snapshots{};  ///< sends to snapshot, as indices into GroupPlan::messages
  std::vector<const OneSided*> puts{};   ///< puts and signals
  bool moves_messages = false;
  std::vector<const OneSided*> waits{};  ///< waits for signals
  const Collective* collective = nullptr;
};

/// One communicator's part of a group.
struct GroupPlan {
  std::vector<GroupStage> stages = std::vector<GroupStage>(1);
  std::vector<Message> messages;  ///< with Message::stages filled in
};

/// The result is indexed by GroupedCall::communicator.
std::vector<GroupPlan> plan_group(std::span<const GroupedCall> calls, std::size_t communicators);

}  // namespace tutti
