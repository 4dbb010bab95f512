// One communicator's calls in a group, and the launching of their stages (plan/stages.hpp).
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "comm/communicator.hpp"
#include "plan/stages.hpp"

namespace tutti {

/// All the work runs on launch_stream. That stream first waits for the caller's `streams`, and those
/// wait for launch_stream afterwards.
class CommunicatorCalls {
 public:
  explicit CommunicatorCalls(Communicator* owner) : communicator(owner) {}

  /// Launches nothing. Throws if the calls do not fit together.
  void prepare(GroupPlan plan);

  // `all` has the calls of each communicator in the group. Others' stages are launched when these need them.

  /// Launches the snapshots and puts of the next stage.
  void open_stage(std::span<CommunicatorCalls> all);
  /// Launches the stages up to the next collective, fused with any later ones numbered below `end`.
  void launch_collectives(std::size_t end, std::span<CommunicatorCalls> all);
  void launch_rest(std::span<CommunicatorCalls> all);

  [[nodiscard]] std::size_t launched_collectives() const { return launched_; }
  [[nodiscard]] bool has_messages() const { return !plan_.messages.empty(); }

  Communicator* communicator;
  std::vector<backend::Stream> streams;
  std::vector<const Collective*> collectives;
  bool has_waits = false;  ///< for signals
  backend::Stream launch_stream = nullptr;

 private:
  struct Snapshot {
    std::byte* to;
    const std::byte* from;
  };

  void launch_stage(std::size_t max_collectives, std::span<CommunicatorCalls> all);
  [[nodiscard]] std::size_t fusable_collectives(std::size_t limit) const;

  GroupPlan plan_;
  std::map<std::size_t, Snapshot> snapshots_;  ///< by message
  std::vector<Transfer> transfers_;
  std::byte* backlog_ = nullptr;
  std::uint32_t next_stage_ = 0;
  bool stage_is_open_ = false;
  bool transfers_begun_ = false;
  std::size_t launched_ = 0;
};

}  // namespace tutti
