// The ranks of a communicator, as they reach each other without the device.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "bootstrap/gossip.hpp"
#include "bootstrap/session.hpp"
#include "ranks/peer_info.hpp"

namespace tutti {

class PeerTable {
 public:
  PeerTable() = default;
  PeerTable(std::vector<PeerInfo> infos, int rank, bootstrap::WaitLimits limits,
            std::weak_ptr<const bootstrap::Gossip> gossip, bootstrap::Listener* listener)
      : infos_(std::move(infos)),
        rank_(rank),
        limits_(std::move(limits)),
        gossip_(std::move(gossip)),
        listener_(listener) {}

  [[nodiscard]] std::span<const PeerInfo> infos() const { return infos_; }
  [[nodiscard]] const PeerInfo& info(int rank) const { return infos_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(infos_.size()); }
  [[nodiscard]] bool is_local(int rank) const { return info(rank).process == info(rank_).process; }

  /// Names the next meeting of `ranks`, at the venue of the first. They all get the same answer without
  /// a word between them, so the other ranks may be dead.
  bootstrap::BootstrapHandle next_exchange(const std::vector<int>& ranks);

  /// Returns a function that throws once one of `ranks` has died or aborted.
  [[nodiscard]] std::function<void()> make_loss_check(std::vector<int> ranks) const;

  /// Joins the next meeting of all ranks. Throws ncclInvalidUsage unless all have come from the same
  /// `function`.
  bootstrap::Session join_exchange(std::string_view function, const std::stop_token& stop);

  /// Names a meeting at this rank's venue, for a larger communicator. take_grow_handle() gives it once more.
  bootstrap::BootstrapHandle create_grow_handle();
  std::optional<bootstrap::BootstrapHandle> take_grow_handle() {
    return std::exchange(for_newcomers_, std::nullopt);
  }

 private:
  std::vector<PeerInfo> infos_;
  int rank_ = 0;
  bootstrap::WaitLimits limits_;
  std::weak_ptr<const bootstrap::Gossip> gossip_;
  bootstrap::Listener* listener_ = nullptr;  ///< this rank's
  std::optional<bootstrap::BootstrapHandle> for_newcomers_;
  std::map<std::uint64_t, std::uint64_t> meetings_;  ///< held so far, by the hash of the ranks
};

}  // namespace tutti
