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

/// A value of --overlap, and the pass that implements it.
struct OverlapMode {
  std::string name;
  Pass pass;
};

struct ModeTiming {
  std::string name;
  std::string description;
  Latency latency;
};

struct Timing {
  Latency whole;
  Latency compute;  ///< of a pass without all-reduces
  Latency gemms;    ///< of a pass with only the GEMMs
  std::optional<Latency> peer;
  std::vector<ModeTiming> modes;
};

struct Timer {
  tuttiStream_t stream;
  perf::Worker& worker;

  [[nodiscard]] Pass fastest(std::span<const Pass> passes) const;

  /// Times all passes in interleaved trials. `chosen` is an element of `modes`, and `peer` may be null.
  [[nodiscard]] Timing time_passes(const Encoder& encoder, std::span<const OverlapMode> modes,
                                   const OverlapMode& chosen, const Communicator* peer, int iterations) const;
};

}  // namespace tutti::bert
