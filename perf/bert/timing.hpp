// Timing the forward pass. All ranks take part, and all get the same figures.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bert/model/pass.hpp"
#include "job.hpp"

namespace tutti::bert {

struct Latency {
  double seconds = 0;  ///< the median over the iterations, each of which lasts until its slowest rank is done
  bool replayed = false;
};

/// One way to order computation and communication.
struct Way {
  std::string name;
  Pass pass;
};

struct WayTiming {
  std::string name;
  std::string description;
  Latency latency;
};

struct Timing {
  Latency whole;
  Latency compute;  ///< of a pass without all-reduces
  Latency gemms;    ///< of a pass with nothing else
  std::optional<Latency> peer;
  std::vector<WayTiming> ways;
};

struct Timer {
  tuttiStream_t stream;
  perf::Worker& worker;

  [[nodiscard]] Pass fastest(std::span<const Pass> passes) const;

  /// The kinds of pass take turns. `chosen` is one of `ways`, and `peer` may be null.
  [[nodiscard]] Timing time_passes(const Encoder& encoder, std::span<const Way> ways, const Way& chosen,
                                   const Communicator* peer, int iterations) const;
};

}  // namespace tutti::bert
