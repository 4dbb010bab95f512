#include "bert/files/parameters.hpp"

#include <fmt/core.h>

namespace tutti::bert {
namespace {

Module linear_module(const std::string& name, std::size_t outputs, std::size_t inputs) {
  return {{name + ".weight", {outputs, inputs}}, {name + ".bias", {outputs}}};
}

Module norm_module(const std::string& parent, std::size_t width) {
  return {{parent + ".LayerNorm.weight", {width}}, {parent + ".LayerNorm.bias", {width}}};
}

}  // namespace

EmbeddingParameters embedding_parameters(const Config& config) {
  return {.words = {"embeddings.word_embeddings.weight", {config.vocabulary, config.hidden}},
          .positions = {"embeddings.position_embeddings.weight", {config.positions, config.hidden}},
          .token_types = {"embeddings.token_type_embeddings.weight", {config.token_types, config.hidden}},
          .norm = norm_module("embeddings", config.hidden)};
}

LayerParameters layer_parameters(const Config& config, std::size_t layer) {
  const std::string prefix = fmt::format("encoder.layer.{}.", layer);
  const std::size_t hidden = config.hidden;
  return {.query = linear_module(prefix + "attention.self.query", hidden, hidden),
          .key = linear_module(prefix + "attention.self.key", hidden, hidden),
          .value = linear_module(prefix + "attention.self.value", hidden, hidden),
          .projection = linear_module(prefix + "attention.output.dense", hidden, hidden),
          .attention_norm = norm_module(prefix + "attention.output", hidden),
          .up = linear_module(prefix + "intermediate.dense", config.intermediate, hidden),
          .down = linear_module(prefix + "output.dense", hidden, config.intermediate),
          .output_norm = norm_module(prefix + "output", hidden)};
}

std::vector<Parameter> all_parameters(const Config& config) {
  const auto [words, positions, token_types, norm] = embedding_parameters(config);
  std::vector<Parameter> all{words, positions, token_types, norm.weight, norm.bias};
  for (std::size_t index = 0; index < config.layers; ++index) {
    const LayerParameters layer = layer_parameters(config, index);
    for (const Module& module : {layer.query, layer.key, layer.value, layer.projection, layer.attention_norm,
                                 layer.up, layer.down, layer.output_norm}) {
      all.insert(all.end(), {module.weight, module.bias});
    }
  }
  return all;
}

}  // namespace tutti::bert
