#include "ranks/peer_table.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "bootstrap/rendezvous.hpp"
#include "support/error.hpp"
#include "support/math.hpp"
#include "support/process.hpp"

namespace tutti {

bootstrap::BootstrapHandle PeerTable::next_exchange(const std::vector<int>& ranks) {
  const std::uint64_t hash = std::accumulate(ranks.begin(), ranks.end(), std::uint64_t{0}, hash_combine);
  bootstrap::BootstrapHandle handle = info(ranks.at(0)).listener;
  handle.exchange_id = hash_combine(hash_combine(handle.exchange_id, hash), exchange_counts_[hash]++);
  return handle;
}

std::function<void()> PeerTable::make_loss_check(std::vector<int> ranks) const {
  return [ranks = std::move(ranks), source = gossip_] {
    const auto gossip = source.lock();
    if (!gossip) return;
    for (const bootstrap::GossipMessage& loss : gossip->lost_ranks()) {
      if (std::ranges::find(ranks, loss.rank) != ranks.end()) throw loss.as_error();
    }
  };
}

bootstrap::Session PeerTable::join_exchange(std::string_view function, const std::stop_token& stop) {
  std::vector<int> all(infos_.size());
  std::iota(all.begin(), all.end(), 0);
  bootstrap::WaitLimits limits = limits_;
  limits.stop = stop;
  limits.check = make_loss_check(all);
  bootstrap::Session session(next_exchange(all), rank_, size(), std::move(limits));
  session.forward_through(*listener_);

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

bootstrap::BootstrapHandle PeerTable::create_grow_handle(const SocketSettings& network) {
  bootstrap::BootstrapHandle handle = info(rank_).listener;
  handle.exchange_id = random_word();
  if (handle.address.is_loopback())
    handle = bootstrap::open_rendezvous(network, bootstrap::Scope::kAnyMachine);
  grow_handle_ = handle;
  return handle;
}

}  // namespace tutti
