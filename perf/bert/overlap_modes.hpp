// The overlap modes of --overlap: how a pass orders its computation and its communication.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "bert/options.hpp"
#include "bert/timing.hpp"

namespace tutti::bert {

/// A mode that splits the batch into micro-batches.
struct Split {
  std::string_view name;
  std::size_t parts;
};

struct MicroBatches {
  std::string_view name;
  std::vector<Encoder> parts;
};

/// The encoders and device resources from which a rank builds its passes.
struct Model {
  const Queue& queue;
  const GemmCheck& check;
  const Encoder& whole;
  std::span<const MicroBatches> splits;
};

/// The splits that the run needs, finest last. Throws if the batch is too small for the one --overlap names.
std::vector<Split> wanted_splits(const Options& options, std::size_t sequences, int ranks);

/// Whether all modes are timed, and not only the one that --overlap names.
inline bool compares_modes(const Options& options, int ranks) { return ranks > 1 && options.iterations > 0; }

/// Collective. Micro-batches also try one communicator each, if `communicators` has enough. All other passes
/// use the first communicator.
std::vector<OverlapMode> make_modes(const Options& options, const Model& model,
                                    std::span<const Communicator* const> communicators, const Timer& timer);

}  // namespace tutti::bert
