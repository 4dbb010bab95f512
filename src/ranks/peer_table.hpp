// The PeerInfo of every rank of a communicator, and the host-side exchanges among those ranks.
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
  [[nodiscard]] bool in_this_process(int rank) const { return info(rank).process == info(rank_).process; }

  /// The handle for the next exchange among `ranks`, at the listener of ranks[0]. Each of `ranks` computes
  /// the same handle without communicating, so ranks that are not listed may be dead.
  bootstrap::BootstrapHandle next_exchange(const std::vector<int>& ranks);

  /// Returns a function that throws once one of `ranks` has died or aborted.
  [[nodiscard]] std::function<void()> make_loss_check(std::vector<int> ranks) const;

  /// Joins the next exchange among all ranks. Throws ncclInvalidUsage unless all pass the same `function`.
  bootstrap::Session join_exchange(std::string_view function, const std::stop_token& stop);

  /// Creates a handle for ncclCommGrow, which ranks on other machines can use too. take_grow_handle() returns
  /// a copy, once.
  bootstrap::BootstrapHandle create_grow_handle(const SocketSettings& network);
  std::optional<bootstrap::BootstrapHandle> take_grow_handle() {
    return std::exchange(grow_handle_, std::nullopt);
  }

 private:
  std::vector<PeerInfo> infos_;
  int rank_ = 0;
  bootstrap::WaitLimits limits_;
  std::weak_ptr<const bootstrap::Gossip> gossip_;
  bootstrap::Listener* listener_ = nullptr;  ///< this rank's
  std::optional<bootstrap::BootstrapHandle> grow_handle_;
  std::map<std::uint64_t, std::uint64_t> exchange_counts_;  ///< exchanges so far, by the hash of their ranks
};

}  // namespace tutti
