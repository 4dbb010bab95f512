#include "topology/links.hpp"

#include <map>
#include <set>

#include "topology/path.hpp"
#include "topology/ring.hpp"

namespace tutti::topology {
namespace {

/// One pair's share of `path` when all pairs communicate at once. `near` and `far` are the numbers of
/// partitions in use at the two ends.
Links share_of(const Path& path, int near, int far) {
  if (path.kind == PathKind::kPartition) return {.rate = path.rate / (near - 1), .rate_is_shared = false};
  // A route through other GPUs competes with the traffic of those GPUs.
  if (path.kind == PathKind::kXgmi || path.kind == PathKind::kNvlink)
    return {.rate = path.rate / (path.hops * path.hops * near * far), .rate_is_shared = false};
  return {.rate = path.rate / std::max(near, far), .peer_access = path.peer_access};
}

}  // namespace

Links summarize_links(const Topology& topology, std::span<const int> gpus) {
  const std::set<int> used(gpus.begin(), gpus.end());
  std::map<int, int> partitions;
  for (const int gpu : used) ++partitions[whole_gpu(topology, gpu)];

  Links links{.rate_is_shared = false};
  for (const int from : used) {
    for (const int to : used) {
      if (from == to) continue;
      links = worst_of(links, share_of(find_path(topology, from, to), partitions[whole_gpu(topology, from)],
                                       partitions[whole_gpu(topology, to)]));
    }
  }
  const std::vector<int> ring = ring_order(topology, gpus);
  for (std::size_t i = 0; i < ring.size(); ++i) {
    const Path step = find_path(topology, gpus[ring[i]], gpus[ring[(i + 1) % ring.size()]]);
    links.ring_rate = slower(links.ring_rate, step.rate);
  }
  return links;
}

Links worst_of(const Links& a, const Links& b) {
  return {slower(a.rate, b.rate), slower(a.ring_rate, b.ring_rate), a.rate_is_shared || b.rate_is_shared,
          a.peer_access && b.peer_access};
}

}  // namespace tutti::topology
