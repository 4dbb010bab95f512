// The GEMMs of a layer, as the GEMM check chose them for one rank and one shape of batch.
#pragma once

#include <vector>

#include "bert/device/gemm_check.hpp"
#include "bert/device/kernels.hpp"
#include "bert/files/batch.hpp"
#include "bert/model/share.hpp"

namespace tutti::bert {

struct Plan {
  Attention attention{};
  FusedAttention fused_attention = nullptr;
  Choice qkv;
  Choice scores;   ///< only without fused attention
  Choice context;  ///< only without fused attention
  Choice projection;
  Choice up;
  Choice down;
  Choice large;  ///< the reference for Choice::slow

  /// The choices in use, in the order above.
  [[nodiscard]] std::vector<Choice> choices() const;
};

Plan make_plan(const GemmCheck& check, Type type, const Config& config, const Share& share,
               const Batch& batch);

/// The plan for a micro-batch of `sequences`, with the weight layouts of `whole`.
Plan plan_part(const GemmCheck& check, const Plan& whole, std::size_t sequences);

}  // namespace tutti::bert
