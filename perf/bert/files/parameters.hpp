// The encoder's tensors, with the names and shapes that Hugging Face's BertModel gives them.
#pragma once

#include <string>
#include <vector>

#include "bert/files/config.hpp"
#include "bert/files/safetensors.hpp"

namespace tutti::bert {

/// A matrix, or a vector, which counts as one column.
struct Parameter {
  std::string name;
  Shape shape;

  [[nodiscard]] std::size_t rows() const { return shape[0]; }
  [[nodiscard]] std::size_t columns() const { return shape.size() > 1 ? shape[1] : 1; }
};

/// A linear layer, whose weight has a row for each output, or a LayerNorm.
struct Module {
  Parameter weight;
  Parameter bias;
};

struct EmbeddingParameters {
  Parameter words;
  Parameter positions;
  Parameter token_types;
  Module norm;
};

struct LayerParameters {
  Module query;
  Module key;
  Module value;
  Module projection;
  Module attention_norm;
  Module up;
  Module down;
  Module output_norm;
};

EmbeddingParameters embedding_parameters(const Config& config);
LayerParameters layer_parameters(const Config& config, std::size_t layer);
std::vector<Parameter> all_parameters(const Config& config);

}  // namespace tutti::bert
