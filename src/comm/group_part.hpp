// One communicator's share of a group, and the launching of its stages (plan/stages.hpp).
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "comm/communicator.hpp"
#include "plan/stages.hpp"

namespace tutti {

/// All of it runs on one stream, the carrier, which first waits for the streams that the caller named, and
/// for which they wait afterwards.
class GroupPart {
 public:
  explicit GroupPart(Communicator* owner) : communicator(owner) {}

  /// Launches nothing. Throws if the calls do not fit together.
  void prepare(GroupPlan plan);

  // In these, `all` are the group's shares. The stages of the others are launched as they are needed.

  /// Launches the snapshots and puts of the next stage.
  void open_stage(std::span<GroupPart> all);
  /// Launches up to the next collective, and with it those before number `end` that can share its launch.
  void launch_collectives(std::size_t end, std::span<GroupPart> all);
  void launch_rest(std::span<GroupPart> all);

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

  void launch_stage(std::size_t most_collectives, std::span<GroupPart> all);
  [[nodiscard]] std::size_t fusable_collectives(std::size_t most) const;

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
