#include "ranks/peer_table.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "support/error.hpp"
#include "support/math.hpp"
#include "support/process.hpp"

namespace tutti {

bootstrap::Invitation Company::convene(const std::vector<int>& ranks) {
  const std::uint64_t hash = std::accumulate(ranks.begin(), ranks.end(), std::uint64_t{0}, mix);
  bootstrap::Invitation invitation = member(ranks.at(0)).venue;
  invitation.meeting = mix(mix(invitation.meeting, hash), meetings_[hash]++);
  return invitation;
}

std::function<void()> Company::check_for(std::vector<int> ranks) const {
  return [ranks = std::move(ranks), source = grapevine_] {
    const auto grapevine = source.lock();
    if (!grapevine) return;
    for (const bootstrap::News& loss : grapevine->losses()) {
      if (std::ranges::find(ranks, loss.rank) != ranks.end()) throw loss.as_error();
    }
  };
}

bootstrap::Session Company::meet(std::string_view function, const std::stop_token& stop) {
  std::vector<int> all(members_.size());
  std::iota(all.begin(), all.end(), 0);
  bootstrap::Patience patience = patience_;
  patience.stop = stop;
  patience.check = check_for(all);
  bootstrap::Session session(convene(all), rank_, size(), std::move(patience));
  session.relay_through(*venue_);

  std::array<char, 32> own{};
  function.copy(own.data(), own.size() - 1);
  const auto functions = session.all_gather(own);
  for (int rank = 1; rank < size(); ++rank) {
    if (functions[rank] == functions[0]) continue;
    fail(ncclInvalidUsage,
         "rank 0 has called {} but rank {} {}; all ranks must make the same calls in the same order",
         functions[0].data(), rank, functions[rank].data());
  }
  return session;
}

bootstrap::Invitation Company::invite_newcomers() {
  bootstrap::Invitation invitation = member(rank_).venue;
  invitation.meeting = random_word();
  for_newcomers_ = invitation;
  return invitation;
}

}  // namespace tutti
