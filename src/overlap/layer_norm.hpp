// An all-reduce that ends in a LayerNorm.
#pragma once

#include "comm/communicator.hpp"
#include "layout/overlap_work.hpp"

namespace tutti {

/// It touches nothing of the communicator's, and so waits for none of its collectives.
void normalise(const Communicator& communicator, const LayerNorm& norm, backend::Stream stream);

/// `call` sums `norm.sum` in place. One kernel or two, the bits are the same; all ranks agree on `may_fuse`.
void sum_and_normalise(Communicator& communicator, const Collective& call, const LayerNorm& norm,
                       bool may_fuse, backend::Stream stream);

/// As a call of its own, on any stream of the application's.
void all_reduce_layer_norm(Communicator& communicator, const LayerNorm& norm, ncclDataType_t type,
                           backend::Stream stream);

}  // namespace tutti
