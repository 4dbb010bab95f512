// An all-reduce that ends in a LayerNorm or an RMSNorm.
#pragma once

#include "comm/communicator.hpp"
#include "layout/epilogue.hpp"

namespace tutti {

/// The norm alone. It uses no communicator state, and so is not ordered with the collectives.
void normalise(const Communicator& communicator, const Epilogue& norm, backend::Stream stream);

/// `call` sums `norm.sum` in place. Fused or not, the bits are the same.
void sum_and_normalise(Communicator& communicator, const Collective& call, const Epilogue& norm,
                       backend::Stream stream);

/// Implements tuttiAllReduceLayerNorm and tuttiAllReduceRmsNorm, on any application stream.
void all_reduce_norm(Communicator& communicator, const Epilogue& norm, ncclDataType_t type,
                     backend::Stream stream);

}  // namespace tutti
