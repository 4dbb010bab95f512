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
  Choice context;  ///< likewise
  Choice projection;
  Choice up;
  Choice down;
  Choice large;  ///< what the others are measured against

  /// Those that were made, in this order.
  [[nodiscard]] std::vector<Choice> choices() const;
};

Plan make_plan(const GemmCheck& check, Type type, const Config& config, const Share& share,
               const Batch& batch);

/// For fewer sequences, with the same weights.
Plan plan_part(const GemmCheck& check, const Plan& whole, std::size_t sequences);

}  // namespace tutti::bert
