// An all-reduce that ends in a LayerNorm.
#pragma once

#include "comm/communicator.hpp"
#include "layout/overlap_work.hpp"

namespace tutti {

/// The LayerNorm alone. It uses no communicator state, and so is not ordered with the collectives.
void normalise(const Communicator& communicator, const LayerNorm& norm, backend::Stream stream);

/// `call` sums `norm.sum` in place. Fused or not, the bits are the same.
void sum_and_normalise(Communicator& communicator, const Collective& call, const LayerNorm& norm,
                       backend::Stream stream);

/// Implements tuttiAllReduceLayerNorm, on any application stream.
void all_reduce_layer_norm(Communicator& communicator, const LayerNorm& norm, ncclDataType_t type,
                           backend::Stream stream);

}  // namespace tutti
