// A variant's cost: the bytes that it moves and the number of times that it waits. The planner predicts a
// time from these (plan/planner.cpp).
#pragma once

#include <cstdint>

#include "layout/work.hpp"

namespace tutti {

/// The ranks of a communicator, and how they are spread over hosts.
struct RankCounts {
  int ranks = 1;
  int hosts = 1;
  int min_local_ranks = 1;  ///< the fewest ranks on one host
  int max_local_ranks = 1;
};

/// Bytes are payload, in multiples of Work::bytes, for the busiest rank or link. The planner doubles link
/// traffic for LL.
struct VariantCost {
  /// The traffic between hosts.
  struct Network {
    double bytes = 0;          ///< sent, or received, by one rank
    double steps = 0;          ///< network latencies in series, for each chunk
    double startup_steps = 0;  ///< additional steps, once for the call
    double fan_out = 1;        ///< pieces that a rank sends before each wait
  };

  std::uint32_t pieces_per_chunk = 1;
  double link_bytes = 0;     ///< between two ranks of a host
  double rank_bytes = 0;     ///< sent to, or received from, all other ranks of the host by one rank
  double memory_bytes = 0;   ///< read and written by one rank
  double steps = 0;          ///< waits for a peer, for each chunk
  double startup_steps = 0;  ///< additional steps, once for the call
  Network network{};
  bool uses_ring_links = false;  ///< uses only links between ring neighbours, which may be the fastest
  bool is_pipelined = false;     ///< a chunk takes several rounds, so links idle at the start and at the end
};

using CostFunction = VariantCost (*)(Kind kind, RankCounts counts);

}  // namespace tutti
