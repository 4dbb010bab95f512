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
    : queue_(queue),
      plan_(plan),
      epsilon_(checkpoint.config().epsilon),
      weights_(load_weights(checkpoint, share, plan, queue)),
      lookups_(queue.upload(lookups_of(batch, plan.attention))),
      masks_(queue.upload(masks_of(batch))),
      hidden_(allocate(batch.tokens(), checkpoint.config().hidden)),
      qkv_(allocate(batch.tokens(), 3 * share.context.count)),
      context_(allocate(batch.tokens(), share.context.count)),
      expanded_(allocate(batch.tokens(), share.feed_forward.count)),
      update_(allocate(batch.tokens(), hidden_.width)) {
  if (plan.fused_attention == nullptr) scores_ = allocate(batch.tokens() * share.heads.count, batch.length);
}

Rows Encoder::allocate(std::size_t count, std::size_t width) {
  return {activations_.emplace_back(queue_.allocate(count * width)).get(), queue_.type, count, width};
}

void Encoder::enqueue(const Steps& steps) const {
  if (steps.kernels) {
    const Tables tables{weights_.words.get(), weights_.positions.get(), weights_.token_types.get()};
    embed(hidden_, reinterpret_cast<const Lookup*>(lookups_.get()), tables, norm_of(weights_.embedding_norm),
          queue_.stream);
  }
  for (const LayerWeights& layer : weights_.layers) {
    attend(layer.qkv, steps);
    contract(plan_.projection, context_, layer.projection, layer.attention_norm, steps);
    expand(layer.up, steps);
    contract(plan_.down, expanded_, layer.down, layer.output_norm, steps);
  }
}

void Encoder::attend(const Affine& qkv, const Steps& steps) const {
  const Attention& shape = plan_.attention;
  const auto* masks = reinterpret_cast<const float*>(masks_.get());
  plan_.qkv.multiply(hidden_.elements, qkv.weight.get(), qkv_.elements);
  if (plan_.fused_attention != nullptr) {
    if (steps.kernels) {
      plan_.fused_attention(shape, qkv_.elements, qkv.bias.get(), masks, context_.elements, queue_.stream);
    }
    return;
  }
  const std::byte* queries = qkv_.elements;
  const std::byte* keys = queries + queue_.bytes(shape.head_size);
  const std::byte* values = keys + queue_.bytes(shape.head_size);
  if (steps.kernels) add_bias(qkv_, qkv.bias.get(), queue_.stream);
  plan_.scores.multiply(queries, keys, scores_.elements);
  if (steps.kernels) masked_softmax(scores_, masks, shape.heads * shape.length, queue_.stream);
  plan_.context.multiply(scores_.elements, values, context_.elements);
}

void Encoder::expand(const Affine& up, const Steps& steps) const {
  plan_.up.multiply(hidden_.elements, up.weight.get(), expanded_.elements);
  if (steps.kernels) add_bias_gelu(expanded_, up.bias.get(), queue_.stream);
}

/// hidden = LayerNorm(hidden + the sum over all ranks of input * weight + bias). All communication is here.
void Encoder::contract(const Choice& gemm, const Rows& input, const Affine& linear, const Affine& norm,
                       const Steps& steps) const {
  gemm.multiply(input.elements, linear.weight.get(), update_.elements);
  if (steps.communicator != nullptr)
    steps.communicator->sum(update_.elements, update_.count * update_.width, queue_);
  if (steps.kernels)
    add_and_normalise(hidden_, update_.elements, linear.bias.get(), norm_of(norm), queue_.stream);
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
