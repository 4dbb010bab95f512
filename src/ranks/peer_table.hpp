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

class Company {
 public:
  Company() = default;
  Company(std::vector<Member> members, int rank, bootstrap::Patience patience,
          std::weak_ptr<const bootstrap::Grapevine> grapevine, bootstrap::Venue* venue)
      : members_(std::move(members)),
        rank_(rank),
        patience_(std::move(patience)),
        grapevine_(std::move(grapevine)),
        venue_(venue) {}

  [[nodiscard]] std::span<const Member> members() const { return members_; }
  [[nodiscard]] const Member& member(int rank) const { return members_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] bool is_local(int rank) const { return member(rank).process == member(rank_).process; }

  /// Names the next meeting of `ranks`, at the venue of the first. They all get the same answer without
  /// a word between them, so the other ranks may be dead.
  bootstrap::Invitation convene(const std::vector<int>& ranks);

  /// Returns a function that throws once one of `ranks` has died or aborted.
  [[nodiscard]] std::function<void()> check_for(std::vector<int> ranks) const;

  /// Joins the next meeting of all ranks. Throws ncclInvalidUsage unless all have come from the same
  /// `function`.
  bootstrap::Session meet(std::string_view function, const std::stop_token& stop);

  /// Names a meeting at this rank's venue, for a larger communicator. take_invitation() gives it once more.
  bootstrap::Invitation invite_newcomers();
  std::optional<bootstrap::Invitation> take_invitation() {
    return std::exchange(for_newcomers_, std::nullopt);
  }

 private:
  std::vector<Member> members_;
  int rank_ = 0;
  bootstrap::Patience patience_;
  std::weak_ptr<const bootstrap::Grapevine> grapevine_;
  bootstrap::Venue* venue_ = nullptr;  ///< this rank's
  std::optional<bootstrap::Invitation> for_newcomers_;
  std::map<std::uint64_t, std::uint64_t> meetings_;  ///< held so far, by the hash of the ranks
};

}  // namespace tutti
