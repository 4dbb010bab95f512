#include "bert/model/encoder.hpp"

#include <algorithm>

namespace tutti::bert {
namespace {

/// Which token of the batch a row of activations stands for.
std::size_t token_at(std::size_t row, const Attention& shape) {
  return row % shape.sequences * shape.length + row / shape.sequences;
}

std::vector<Lookup> lookups_of(const Batch& batch, const Attention& shape) {
  std::vector<Lookup> lookups;
  for (std::size_t row = 0; row < batch.tokens(); ++row) {
    const std::size_t token = token_at(row, shape);
    lookups.push_back(
        {batch.ids[token], static_cast<std::int32_t>(token % batch.length), batch.token_types[token]});
  }
  return lookups;
}

std::vector<float> masks_of(const Batch& batch) {
  std::vector<float> masks;
  for (const std::int32_t real : batch.mask) masks.push_back(real != 0 ? 0 : kMasked);
  return masks;
}

}  // namespace

Encoder::Encoder(const Checkpoint& checkpoint, const Share& share, const Batch& batch, const Plan& plan,
                 const Queue& queue)
    : Encoder(std::make_shared<Weights>(load_weights(checkpoint, share, plan, queue)),
              checkpoint.config().epsilon, batch, plan, queue) {}

Encoder::Encoder(const Encoder& other, const Batch& batch, const Plan& plan)
    : Encoder(other.weights_, other.epsilon_, batch, plan, other.queue_) {}

Encoder::Encoder(std::shared_ptr<const Weights> weights, float epsilon, const Batch& batch, const Plan& plan,
                 const Queue& queue)
    : queue_(queue),
      plan_(plan),
      epsilon_(epsilon),
      weights_(std::move(weights)),
      lookups_(queue.upload(lookups_of(batch, plan.attention))),
      masks_(queue.upload(masks_of(batch))),
      hidden_(allocate(batch.tokens(), plan.qkv.gemm.k)),
      qkv_(allocate(batch.tokens(), plan.qkv.gemm.n)),
      context_(allocate(batch.tokens(), plan.projection.gemm.k)),
      expanded_(allocate(batch.tokens(), plan.up.gemm.n)),
      update_(allocate(batch.tokens(), hidden_.width)) {
  if (plan.fused_attention == nullptr)
    scores_ = allocate(batch.tokens() * plan.attention.heads, batch.length);
}

Rows Encoder::allocate(std::size_t count, std::size_t width) {
  return {activations_.emplace_back(queue_.allocate(count * width)).get(), queue_.type, count, width};
}

void Encoder::enqueue(std::size_t step, const PassOptions& options) const {
  if (step == 0) {
    if (options.kernels) record(options.timeline, "embeddings", [&] { look_up(); });
    return;
  }
  const std::size_t half = step - 1;
  if (options.hooks != nullptr) options.hooks->at((half + 1) % 2).wait();  // for the previous half layer
  if (half / 2 == weights_->layers.size()) return;

  const LayerWeights& layer = weights_->layers[half / 2];
  if (half % 2 == 0) {
    record(options.timeline, "attention", [&] { attend(layer.qkv, options); });
  } else {
    record(options.timeline, "up", [&] { expand(layer.up, options); });
  }
  run_row_parallel(half, options);
}

void Encoder::look_up() const {
  const Tables tables{weights_->words.get(), weights_->positions.get(), weights_->token_types.get()};
  embed(hidden_, reinterpret_cast<const Lookup*>(lookups_.get()), tables, norm_of(weights_->embedding_norm),
        queue_.stream);
}

void Encoder::attend(const Affine& qkv, const PassOptions& options) const {
  const Attention& shape = plan_.attention;
  const auto* masks = reinterpret_cast<const float*>(masks_.get());
  plan_.qkv.multiply(hidden_.elements, qkv.weight.get(), qkv_.elements);
  if (plan_.fused_attention != nullptr) {
    if (options.kernels) {
      plan_.fused_attention(shape, qkv_.elements, qkv.bias.get(), masks, context_.elements, queue_.stream);
    }
    return;
  }
  const std::byte* queries = qkv_.elements;
  const std::byte* keys = queries + queue_.bytes(shape.head_size);
  const std::byte* values = keys + queue_.bytes(shape.head_size);
  if (options.kernels) add_bias(qkv_, qkv.bias.get(), queue_.stream);
  plan_.scores.multiply(queries, keys, scores_.elements);
  if (options.kernels) masked_softmax(scores_, masks, shape.heads * shape.length, queue_.stream);
  plan_.context.multiply(scores_.elements, values, context_.elements);
}

void Encoder::expand(const Affine& up, const PassOptions& options) const {
  plan_.up.multiply(hidden_.elements, up.weight.get(), expanded_.elements);
  if (options.kernels) add_bias_gelu(expanded_, up.bias.get(), queue_.stream);
}

RowParallelLinear Encoder::row_parallel(std::size_t half) const {
  const LayerWeights& layer = weights_->layers[half / 2];
  const auto of = [&](const Choice& gemm, const Rows& input, const Affine& linear, const Affine& norm) {
    return RowParallelLinear{gemm,    input,  linear.weight.get(), linear.bias.get(), norm_of(norm),
                             update_, hidden_};
  };
  return half % 2 == 0 ? of(plan_.projection, context_, layer.projection, layer.attention_norm)
                       : of(plan_.down, expanded_, layer.down, layer.output_norm);
}

/// The row-parallel GEMM, the all-reduce and the LayerNorm. The model communicates nowhere else.
void Encoder::run_row_parallel(std::size_t half, const PassOptions& options) const {
  const RowParallelLinear layer_end = row_parallel(half);
  if (options.hooks != nullptr) return options.hooks->at(half % 2).enqueue(layer_end, options.timeline);

  record(options.timeline, layer_end.gemm.name,
         [&] { layer_end.gemm.multiply(layer_end.input.elements, layer_end.weight, update_.elements); });
  if (options.communicator != nullptr)
    options.communicator->sum(update_.elements, update_.count * update_.width, queue_);
  if (!options.kernels) return;
  record(options.timeline, "LayerNorm", [&] {
    add_and_normalise(hidden_, update_.elements, layer_end.bias, layer_end.norm, queue_.stream);
  });
}

std::vector<float> Encoder::hidden_states() const {
  const std::size_t width = hidden_.width;
  const std::vector<float> rows = queue_.download_elements(hidden_.elements, hidden_.count * width);
  std::vector<float> states(rows.size());
  for (std::size_t row = 0; row < hidden_.count; ++row) {
    std::copy_n(&rows[row * width], width, &states[token_at(row, plan_.attention) * width]);
  }
  return states;
}

}  // namespace tutti::bert
