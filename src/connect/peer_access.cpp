#include "connect/peer_access.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "topology/architecture.hpp"

namespace tutti {
namespace {

using backend::PeerLink;
using topology::Level;

/// The path from this rank's GPU to a peer's, as far as the runtime and the topology know it.
struct PeerPath {
  PeerPath(std::span<const PeerInfo> infos, int peer, const Locality& locality)
      : link(backend::link_to(infos[peer].device)) {
    // hwloc may know nothing of NVLink, so on NVIDIA its path counts only where the runtime agrees.
    const auto found = locality.paths.find(peer);
    if (found != locality.paths.end() && (TUTTI_BACKEND_AMD || link == PeerLink::kPcie)) {
      level = level_of(found->second);
      // NVIDIA's driver does its own check of the chipset.
      should_work = found->second.peer_access || !TUTTI_BACKEND_AMD;
    } else if (link == PeerLink::kPcie) {
      level = Level::kSys;
    }
    if (link == PeerLink::kGpuLink && level != Level::kNvb) {
      level = Level::kNvl;
      should_work = true;
    }
  }

  PeerLink link;
  std::optional<Level> level;
  bool should_work = true;
};

}  // namespace

void PeerAccess::exclude(bootstrap::Session& session, const transport::Problems& problems) {
  struct Report {
    std::uint64_t peers = 0;
    std::array<char, 248> reason{};
  };
  Report own;
  for (const auto& [peer, problem] : problems) {
    own.peers |= bit_of(peer);
    if (own.reason[0] == '\0' && !problem.empty())
      fmt::format_to_n(own.reason.data(), own.reason.size() - 1, "rank {}: {}", session.rank(), problem);
  }
  const std::vector<Report> reports = session.all_gather(own);
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    excluded_[rank] |= reports[rank].peers;
    if (reason_.empty()) reason_ = reports[rank].reason.data();
  }
}

bool PeerAccess::allows_all() const {
  return !all_excluded_ && std::ranges::count(excluded_, 0) == std::ssize(excluded_);
}

bool PeerAccess::allows(int a, int b) const {
  return !all_excluded_ && (excluded_[a] & bit_of(b)) == 0 && (excluded_[b] & bit_of(a)) == 0;
}

std::vector<int> PeerAccess::peers_where(int rank, bool allowed) const {
  std::vector<int> others;
  for (const int other : placement_.ranks_on(placement_.host_of(rank))) {
    if (other != rank && allows(rank, other) == allowed) others.push_back(other);
  }
  return others;
}

std::vector<int> PeerAccess::peer_ranks(int rank) const {
  std::vector<int> ranks = peers_where(rank, true);
  const bool alone = placement_.ranks_on(placement_.host_of(rank)).size() == 1;
  if (!ranks.empty() || (alone && !all_excluded_)) ranks.push_back(rank);
  return ranks;
}

std::vector<int> PeerAccess::shared_ranks(int rank) const {
  std::vector<int> ranks = peers_where(rank, false);
  if (!ranks.empty() || all_excluded_) ranks.push_back(rank);
  return ranks;
}

std::string PeerAccess::describe() const {
  if (allows_all()) return "peer memory";
  std::size_t via_peer_memory = 0;
  std::size_t via_shared_memory = 0;
  for (int rank = 0; rank < placement_.ranks() && !all_excluded_; ++rank) {
    via_peer_memory += peers_where(rank, true).size();
    via_shared_memory += peers_where(rank, false).size();
  }
  if (via_peer_memory == 0) return "shared memory";
  return fmt::format("peer memory, but shared memory for {} of {} pairs", via_shared_memory / 2,
                     (via_peer_memory + via_shared_memory) / 2);
}

transport::Problems rule_out_peers(std::span<const PeerInfo> infos, int rank, std::span<const int> peers,
                                   const Locality& locality, std::optional<Level> limit) {
  transport::Problems problems;
  for (const int peer : peers) {
    if (peer != rank && limit == Level::kLoc) problems[peer] = "";
    if (limit == Level::kLoc || infos[peer].shares_device_with(infos[rank])) continue;
    const PeerPath path(infos, peer, locality);
    if (limit && path.level > limit) {
      problems[peer] = "";
    } else if (path.link == PeerLink::kNone) {
      problems[peer] = fmt::format("its GPU has no peer access to that of rank {}", peer);
    } else if (!limit && !path.should_work) {
      problems[peer] = fmt::format(
          "this machine is not known to carry peer access to the GPU of rank {}; NCCL_P2P_LEVEL=SYS tries it",
          peer);
    } else if (const std::string problem = backend::coherent_memory_problem(); !problem.empty()) {
      problems[peer] = problem;
    }
  }
  return problems;
}

transport::Problems find_incoherent_peers(std::span<const PeerInfo> infos, int rank,
                                          std::span<const int> peers, const Locality& locality) {
  const char* target = infos[rank].device.target.data();
  const Coherence coherence = architecture_of(target).coherence;
  transport::Problems problems;
  for (const int peer : peers) {
    if (coherence == Coherence::kEverywhere || infos[peer].shares_device_with(infos[rank])) continue;
    if (coherence == Coherence::kOverXgmi &&
        PeerPath(infos, peer, locality).level.value_or(Level::kSys) <= Level::kNvb)
      continue;
    problems[peer] =
        fmt::format("{} does not keep ordinary memory coherent with the GPU of rank {}", target, peer);
  }
  return problems;
}

}  // namespace tutti
