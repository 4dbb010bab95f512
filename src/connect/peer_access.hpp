// Which pairs of a host's ranks use peer memory. The others use shared host memory.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bootstrap/session.hpp"
#include "plan/placement.hpp"
#include "ranks/locality.hpp"
#include "ranks/peer_info.hpp"
#include "topology/level.hpp"
#include "transport.hpp"

namespace tutti {

/// All ranks hold the same. It starts with every pair allowed.
class PeerAccess {
 public:
  explicit PeerAccess(Placement placement = Placement(1))
      : placement_(std::move(placement)), excluded_(static_cast<std::size_t>(placement_.ranks())) {}

  /// Collective. Excludes each pair of which either rank has a problem.
  void exclude(bootstrap::Session& session, const transport::Problems& problems);
  /// Not even a rank that is alone on its host then has a window in device memory.
  void exclude_all() { none_ = true; }

  [[nodiscard]] bool allows_all() const;
  [[nodiscard]] bool allows_none() const { return none_; }
  /// For two ranks of one host.
  [[nodiscard]] bool allows(int a, int b) const;
  /// The ranks whose windows `rank` maps in peer memory, and in shared memory. Its own is among any.
  [[nodiscard]] std::vector<int> peer_ranks(int rank) const;
  [[nodiscard]] std::vector<int> shared_ranks(int rank) const;

  /// The first problem that was not the user's wish, with its rank. Empty if there has been none.
  [[nodiscard]] const std::string& reason() const { return reason_; }
  /// Such as "peer memory".
  [[nodiscard]] std::string describe() const;

  bool operator==(const PeerAccess& other) const {
    return none_ == other.none_ && excluded_ == other.excluded_;
  }

 private:
  /// On a host with more than 64 ranks some share a bit, and more pairs are excluded than need be.
  [[nodiscard]] std::uint64_t bit_of(int rank) const {
    return std::uint64_t{1} << placement_.local_rank(rank) % 64;
  }
  [[nodiscard]] std::vector<int> others_where(int rank, bool allowed) const;

  Placement placement_;
  std::vector<std::uint64_t> excluded_;  ///< by rank, a bit for each peer
  bool none_ = false;
  std::string reason_;
};

/// What the topology, the runtime and NCCL_P2P_LEVEL have against peer memory between `rank` and `peers`.
transport::Problems rule_out_peers(std::span<const PeerInfo> infos, int rank, std::span<const int> peers,
                                   const Locality& locality, std::optional<topology::Level> limit);

/// The peers with which ordinary device memory, the application's, is not coherent during a kernel.
transport::Problems find_incoherent_peers(std::span<const PeerInfo> infos, int rank,
                                          std::span<const int> peers, const Locality& locality);

}  // namespace tutti
