// What the links among some GPUs of a machine carry.
#pragma once

#include <span>

namespace tutti::topology {

struct Topology;

/// Plain data: ranks exchange it. Rates are in GB/s each way, and 0 where they are not known.
struct Links {
  double rate = 0;          ///< between the worst two, when all talk at once
  double ring_rate = 0;     ///< of the ring's slowest step
  bool one_port = true;     ///< all of a GPU's traffic shares `rate`; otherwise each pair has it
  bool peer_access = true;  ///< to be expected between every two
};

/// `gpus` has each rank's GPU.
Links survey_links(const Topology& topology, std::span<const int> gpus);

/// What holds for both.
Links worst_of(const Links& a, const Links& b);

}  // namespace tutti::topology
