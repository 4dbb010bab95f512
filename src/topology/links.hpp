// Summarizes the link rates among a set of GPUs in one machine.
#pragma once

#include <span>

namespace tutti::topology {

struct Topology;

/// Plain data: ranks exchange it. Rates are in GB/s each way, and 0 where they are not known.
struct Links {
  double rate = 0;             ///< of the slowest pair, when all pairs communicate at once
  double ring_rate = 0;        ///< of the ring's slowest step
  bool rate_is_shared = true;  ///< all of a GPU's traffic shares `rate`; if false, each pair gets `rate`
  bool peer_access = true;     ///< expected to work between every pair
};

/// `gpus` holds each rank's device index.
Links summarize_links(const Topology& topology, std::span<const int> gpus);

/// The worse value of each field.
Links worst_of(const Links& a, const Links& b);

}  // namespace tutti::topology
