#include "bert/model/weights.hpp"

#include <algorithm>

namespace tutti::bert {
namespace {

std::vector<float> transposed(std::span<const float> matrix, std::size_t rows, std::size_t columns) {
  constexpr std::size_t kBand = 16;  // rows at a time, which fill a cache line of the result
  std::vector<float> result(matrix.size());
  for (std::size_t first = 0; first < rows; first += kBand) {
    const std::size_t end = std::min(first + kBand, rows);
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = first; row < end; ++row)
        result[column * rows + row] = matrix[row * columns + column];
    }
  }
  return result;
}

struct Loader {
  const Checkpoint& checkpoint;
  const Share& share;
  const Plan& plan;
  const Queue& queue;

  [[nodiscard]] harness::Buffer whole(const Parameter& parameter) const {
    return queue.upload_elements(checkpoint.read_all(parameter));
  }

  [[nodiscard]] Affine whole(const Module& module) const {
    return {whole(module.weight), whole(module.bias)};
  }

  [[nodiscard]] harness::Buffer arranged(std::span<const float> n_by_k, const Gemm& gemm) const {
    if (gemm.layout == Layout::kNByK) return queue.upload_elements(n_by_k);
    return queue.upload_elements(transposed(n_by_k, gemm.n, gemm.k));
  }

  [[nodiscard]] std::vector<float> rows_of(const Parameter& parameter, Range rows) const {
    return checkpoint.read(parameter, rows, {0, parameter.columns()});
  }

  [[nodiscard]] Affine by_outputs(const Module& module, Range outputs, const Gemm& gemm) const {
    return {arranged(rows_of(module.weight, outputs), gemm),
            queue.upload_elements(rows_of(module.bias, outputs))};
  }

  [[nodiscard]] Affine by_inputs(const Module& module, Range inputs, const Gemm& gemm) const {
    return {arranged(checkpoint.read(module.weight, {0, module.weight.rows()}, inputs), gemm),
            whole(module.bias)};
  }

  [[nodiscard]] std::vector<float> by_heads(const LayerParameters& layer, Parameter Module::* part) const {
    const std::size_t size = checkpoint.config().head_size();
    std::vector<float> joined;
    for (std::size_t head = share.heads.first; head < share.heads.first + share.heads.count; ++head) {
      for (const Module* module : {&layer.query, &layer.key, &layer.value}) {
        const std::vector<float> rows = rows_of(module->*part, {head * size, size});
        joined.insert(joined.end(), rows.begin(), rows.end());
      }
    }
    return joined;
  }

  [[nodiscard]] LayerWeights load(const LayerParameters& layer) const {
    return {.qkv = {arranged(by_heads(layer, &Module::weight), plan.qkv.gemm),
                    queue.upload_elements(by_heads(layer, &Module::bias))},
            .projection = by_inputs(layer.projection, share.context, plan.projection.gemm),
            .attention_norm = whole(layer.attention_norm),
            .up = by_outputs(layer.up, share.feed_forward, plan.up.gemm),
            .down = by_inputs(layer.down, share.feed_forward, plan.down.gemm),
            .output_norm = whole(layer.output_norm)};
  }
};

}  // namespace

Weights load_weights(const Checkpoint& checkpoint, const Share& share, const Plan& plan, const Queue& queue) {
  const Loader loader{checkpoint, share, plan, queue};
  const auto [words, positions, token_types, norm] = embedding_parameters(checkpoint.config());
  Weights weights{loader.whole(words), loader.whole(positions), loader.whole(token_types),
                  loader.whole(norm)};
  for (std::size_t layer = 0; layer < checkpoint.config().layers; ++layer) {
    weights.layers.push_back(loader.load(layer_parameters(checkpoint.config(), layer)));
  }
  return weights;
}

}  // namespace tutti::bert
