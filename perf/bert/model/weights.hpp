// One rank's weights, on its device, in the layouts that its plan has chosen.
#pragma once

#include <vector>

#include "bert/model/plan.hpp"

namespace tutti::bert {

/// A linear layer or a LayerNorm.
struct Affine {
  harness::Buffer weight;
  harness::Buffer bias;
};

struct LayerWeights {
  Affine qkv;         ///< split by outputs: the query, key and value of each of the rank's heads
  Affine projection;  ///< split by inputs
  Affine attention_norm;
  Affine up;    ///< split by outputs
  Affine down;  ///< split by inputs
  Affine output_norm;
};

/// Every rank has all of the embeddings and the LayerNorms.
struct Weights {
  harness::Buffer words;
  harness::Buffer positions;
  harness::Buffer token_types;
  Affine embedding_norm;
  std::vector<LayerWeights> layers;
};

Weights load_weights(const Checkpoint& checkpoint, const Share& share, const Plan& plan, const Queue& queue);

}  // namespace tutti::bert
