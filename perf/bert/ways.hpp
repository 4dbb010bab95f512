// The ways in which a pass can order its computation and its communication.
#pragma once

#include <span>
#include <vector>

#include "bert/options.hpp"
#include "bert/timing.hpp"

namespace tutti::bert {

/// What a rank computes with.
struct Model {
  const Queue& queue;
  const GemmCheck& check;
  const Encoder& whole;
  std::span<const Encoder> halves;  ///< none unless wants_halves()
};

/// Whether the run has a use for two micro-batches. Throws if it needs them and cannot have them.
bool wants_halves(const Options& options, std::size_t sequences, int ranks);

/// Whether all ways are timed, and not only that which the options ask for.
inline bool compares_ways(const Options& options, int ranks) { return ranks > 1 && options.iterations > 0; }

/// Collective. `second` is a communicator that the halves may try; it may be null.
std::vector<Way> make_ways(const Options& options, const Model& model, const Communicator& tutti,
                           const Communicator* second, const Timer& timer);

}  // namespace tutti::bert
