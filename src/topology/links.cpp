#include "topology/links.hpp"

#include "topology/path.hpp"
#include "topology/ring.hpp"

namespace tutti::topology {

Links survey_links(const Topology& topology, std::span<const int> gpus) {
  Links links{.one_port = false};
  for (const int from : gpus) {
    for (const int to : gpus) {
      const Path path = find_path(topology, from, to);
      if (path.kind == PathKind::kSelf) continue;
      // A route through other GPUs shares their links with their own traffic.
      const bool own_link = path.kind == PathKind::kXgmi || path.kind == PathKind::kNvlink;
      links = worst_of(links, {.rate = own_link ? path.rate / (path.hops * path.hops) : path.rate,
                               .one_port = !own_link,
                               .peer_access = path.peer_access});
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
  return {slower(a.rate, b.rate), slower(a.ring_rate, b.ring_rate), a.one_port || b.one_port,
          a.peer_access && b.peer_access};
}

}  // namespace tutti::topology
