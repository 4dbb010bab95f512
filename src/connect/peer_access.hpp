// Which pairs of ranks on a host use peer memory. The remaining pairs use shared host memory.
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

/// Identical on all ranks. Initially every pair is allowed.
class PeerAccess {
 public:
  explicit PeerAccess(Placement placement = Placement(1))
      : placement_(std::move(placement)), excluded_(static_cast<std::size_t>(placement_.ranks())) {}

  /// Collective. Excludes a pair if either rank reports a problem with the other.
  void exclude(bootstrap::Session& session, const transport::Problems& problems);
  /// After this call, even a rank that is alone on its host has no staging buffer in device memory.
  void exclude_all() { all_excluded_ = true; }

  [[nodiscard]] bool allows_all() const;
  [[nodiscard]] bool allows_none() const { return all_excluded_; }
  /// `a` and `b` must be on one host.
  [[nodiscard]] bool allows(int a, int b) const;
  /// The ranks whose staging buffers `rank` maps in peer memory, and those that it maps in shared memory. A
  /// list that is not empty includes `rank`.
  [[nodiscard]] std::vector<int> peer_ranks(int rank) const;
  [[nodiscard]] std::vector<int> shared_ranks(int rank) const;

  /// The first problem that no user setting caused, with the rank that reported it. Empty if there is none.
  [[nodiscard]] const std::string& reason() const { return reason_; }
  /// Such as "peer memory".
  [[nodiscard]] std::string describe() const;

  bool operator==(const PeerAccess& other) const {
    return all_excluded_ == other.all_excluded_ && excluded_ == other.excluded_;
  }

 private:
  /// On a host with more than 64 ranks, some ranks share a bit, so more pairs are excluded than necessary.
  [[nodiscard]] std::uint64_t bit_of(int rank) const {
    return std::uint64_t{1} << placement_.local_rank(rank) % 64;
  }
  [[nodiscard]] std::vector<int> peers_where(int rank, bool allowed) const;

  Placement placement_;
  std::vector<std::uint64_t> excluded_;  ///< by rank, a bit for each peer
  bool all_excluded_ = false;
  std::string reason_;
};

/// The `peers` for which the topology, the runtime or NCCL_P2P_LEVEL (`limit`) rules out peer memory.
transport::Problems rule_out_peers(std::span<const PeerInfo> infos, int rank, std::span<const int> peers,
                                   const Locality& locality, std::optional<topology::Level> limit);

/// The `peers` for which ordinary device memory, as applications use, is not coherent while a kernel runs.
transport::Problems find_incoherent_peers(std::span<const PeerInfo> infos, int rank,
                                          std::span<const int> peers, const Locality& locality);

}  // namespace tutti
