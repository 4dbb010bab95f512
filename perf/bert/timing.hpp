// Timing the forward pass. All ranks take part, and all get the same figures.
#pragma once

#include <optional>

#include "bert/model/encoder.hpp"
#include "job.hpp"

namespace tutti::bert {

struct Latency {
  double seconds = 0;  ///< the median over the iterations, each of which lasts until its slowest rank is done
  bool replayed = false;
};

struct Timing {
  Latency whole;
  Latency compute;  ///< of a pass without all-reduces
  Latency gemms;    ///< of a pass with nothing else
  std::optional<Latency> peer;
};

/// The kinds of pass take turns. `peer` may be null.
Timing time_passes(const Encoder& encoder, const Communicator& tutti, const Communicator* peer,
                   int iterations, tuttiStream_t stream, perf::Worker& worker);

}  // namespace tutti::bert
