#include "bert/model/plan.hpp"

#include <array>
#include <cmath>

namespace tutti::bert {
namespace {

/// Queries times keys, and then weights times values, for every head of every sequence.
void plan_unfused_attention(const GemmCheck& check, Plan& plan) {
  const auto [sequences, length, heads, size] = plan.attention;
  const std::size_t count = sequences * heads;
  const Strides qkv{count * 3 * size, 3 * size};
  const Strides scores{length, length * length};
  const Strides context{count * size, size};
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  plan.scores = check.choose(
      "scores", std::array{Gemm{length, length, size, Layout::kNByK, qkv, qkv, scores, count, scale}});
  plan.context = check.choose(
      "context", std::array{Gemm{length, size, length, Layout::kKByN, scores, qkv, context, count}});
}

}  // namespace

std::vector<Choice> Plan::choices() const {
  if (fused_attention != nullptr) return {qkv, projection, up, down, large};
  return {qkv, scores, context, projection, up, down, large};
}

Plan make_plan(const GemmCheck& check, Type type, const Config& config, const Share& share,
               const Batch& batch) {
  const std::size_t rows = batch.tokens();
  Plan plan{.attention = {batch.sequences, batch.length, share.heads.count, config.head_size()},
            .fused_attention = find_fused_attention(type, config.head_size()),
            .qkv = check.choose("qkv", rows, 3 * share.context.count, config.hidden),
            .projection = check.choose("projection", rows, config.hidden, share.context.count),
            .up = check.choose("up", rows, share.feed_forward.count, config.hidden),
            .down = check.choose("down", rows, config.hidden, share.feed_forward.count),
            .large = check.large()};
  if (plan.fused_attention == nullptr) plan_unfused_attention(check, plan);
  return plan;
}

Plan plan_part(const GemmCheck& check, const Plan& whole, std::size_t sequences) {
  Plan plan = whole;
  plan.attention.sequences = sequences;
  for (Choice* choice : {&plan.qkv, &plan.projection, &plan.up, &plan.down})
    *choice = check.choose_for_rows(*choice, sequences * plan.attention.length);
  if (plan.fused_attention == nullptr) plan_unfused_attention(check, plan);
  return plan;
}

}  // namespace tutti::bert
