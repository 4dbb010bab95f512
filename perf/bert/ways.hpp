// The ways in which a pass can order its computation and its communication.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "bert/options.hpp"
#include "bert/timing.hpp"

namespace tutti::bert {

/// A way that cuts the batch into micro-batches.
struct Split {
  std::string_view name;
  std::size_t parts;
};

struct MicroBatches {
  std::string_view name;
  std::vector<Encoder> parts;
};

/// What a rank computes with.
struct Model {
  const Queue& queue;
  const GemmCheck& check;
  const Encoder& whole;
  std::span<const MicroBatches> splits;
};

/// Those that the run has a use for, with the finest last. Throws if it needs one and cannot have it.
std::vector<Split> wanted_splits(const Options& options, std::size_t sequences, int ranks);

/// Whether all ways are timed, and not only that which the options ask for.
inline bool compares_ways(const Options& options, int ranks) { return ranks > 1 && options.iterations > 0; }

/// Collective. Micro-batches try one of `communicators` each, if there are enough. All else is on the first.
std::vector<Way> make_ways(const Options& options, const Model& model,
                           std::span<const Communicator* const> communicators, const Timer& timer);

}  // namespace tutti::bert
