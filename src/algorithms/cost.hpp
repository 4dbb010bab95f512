// What a variant moves and how often it waits. The planner turns that into a time (plan/planner.cpp).
#pragma once

#include <cstdint>

#include "layout/work.hpp"

namespace tutti {

/// The ranks of a communicator, and how they are spread over hosts.
struct RankCounts {
  int ranks = 1;
  int hosts = 1;
  int min_local_ranks = 1;  ///< on any host
  int max_local_ranks = 1;
};

/// Bytes are in multiples of Work::bytes, for the busiest rank or link.
struct VariantCost {
  /// Between hosts.
  struct Network {
    double bytes = 0;          ///< that one rank sends, or receives
    double steps = 0;          ///< network latencies in series, for each chunk
    double startup_steps = 0;  ///< further ones, once for the call
    double fan_out = 1;        ///< pieces that a rank sends in one step
  };

  std::uint32_t slices = 1;  ///< pieces in a chunk
  double link_bytes = 0;     ///< between two ranks of a host
  double rank_bytes = 0;     ///< that one rank sends to, or receives from, all others of its host
  double memory_bytes = 0;   ///< that one rank reads and writes
  double steps = 0;          ///< waits for a peer, for each chunk
  double startup_steps = 0;  ///< further ones, once for the call
  Network network{};
  bool uses_ring_links = false;  ///< only those between neighbours, which may be the fastest
  bool is_pipelined = false;     ///< a chunk takes several rounds, so links idle at the start and at the end
};

using CostFunction = VariantCost (*)(Kind kind, RankCounts counts);

}  // namespace tutti
