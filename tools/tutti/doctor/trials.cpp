// The specialized kernels (src/kernels/specialized.hpp) take float, half and bfloat16 in multiples of 16
// bytes. So each list has such calls, and others with an odd count or another type for the general kernels.

#include "doctor/trials.hpp"

#include "algorithms/variants.hpp"
#include "plan/planner.hpp"

namespace tutti::doctor {
namespace {

using enum harness::Pattern;

/// Few enough bytes for one-shot-word, which leaves larger calls to another variant.
Calls small_all_reduces() {
  return {{kAllReduce, 2, ncclUint32},
          {kAllReduce, 257, ncclUint32},
          {kAllReduce, 260, ncclFloat},
          {kAllReduce, 260, ncclFloat, ncclAvg}};
}

Calls narrow_floats(Variant variant) {
  const std::size_t aligned_count = variant == Variant::kOneShotWord ? 264 : 5'000;
  return {{kAllReduce, aligned_count, ncclHalf},           {kAllReduce, aligned_count, ncclBfloat16},
          {kAllReduce, aligned_count + 1, ncclHalf},       {kAllReduce, aligned_count + 1, ncclBfloat16},
          {kAllReduce, aligned_count + 1, ncclFloat8e4m3}, {kAllReduce, aligned_count + 1, ncclFloat8e5m2}};
}

Calls other_collectives(Variant variant) {
  Calls calls;
  for (const auto& [pattern, kind] : {std::pair{kAllGather, Kind::kAllGather},
                                      {kReduceScatter, Kind::kReduceScatter},
                                      {kBroadcast, Kind::kBroadcast},
                                      {kAllToAll, Kind::kAllToAll}}) {
    if (implements(variant, kind, 2))
      calls.insert(calls.end(), {{pattern, 1'001, ncclUint32}, {pattern, 1'004, ncclFloat}});
  }
  return calls;
}

/// The features that need a certain variant.
std::vector<Trial> features_of(Variant variant) {
  const Setup setup{name_of(variant)};
  // Row lengths for the specialized RMSNorm kernels, for a general one, and for the separate kernel.
  const Trial rms_norm{"rms-norm",
                       setup,
                       run_with_rms_norm,
                       {{kAllReduce, 992, ncclHalf},
                        {kAllReduce, 2'560, ncclBfloat16},
                        {kAllReduce, 480, ncclFloat},
                        {kAllReduce, 200, ncclBfloat16}}};
  if (variant == Variant::kOneShotPacket) {
    return {rms_norm,
            {"fusion",
             setup,
             run_in_group,
             {{kAllReduce, 100, ncclFloat}, {kAllGather, 24, ncclHalf}, {kAllReduce, 8, ncclBfloat16}}},
            {"fusion",
             setup,
             run_in_group,
             {{kAllReduce, 101, ncclUint32}, {kBroadcast, 7, ncclUint8}, {kReduceScatter, 3, ncclHalf}}}};
  }
  if (variant != Variant::kOneShotBulk) return {};
  // Row lengths for the specialized LayerNorm kernel, for the general one (rows above 16 bytes per thread),
  // and for the separate kernel (rows that are not a multiple of 64 bytes).
  const Calls rows{
      {kAllReduce, 768, ncclHalf}, {kAllReduce, 3'072, ncclFloat}, {kAllReduce, 200, ncclBfloat16}};
  // A zero-copy reduction needs a multiple of 64 bytes.
  const Calls registered{{kAllReduce, 10'000, ncclFloat},
                         {kAllReduce, 10'000, ncclUint32},
                         {kAllReduce, 5'024, ncclBfloat16},
                         {kReduceScatter, 1'008, ncclFloat},
                         {kAllGather, 1'001, ncclUint32}};
  return {{"layer-norm", setup, run_with_layer_norm, rows},
          rms_norm,
          {kZeroCopy, setup, run_registered, registered}};
}

}  // namespace

Calls all_reduces() {
  Calls calls = small_all_reduces();
  calls.insert(calls.end(), {{kAllReduce, 100'003, ncclUint32}, {kAllReduce, 25'004, ncclFloat}});
  return calls;
}

std::vector<Trial> list_trials() {
  std::vector<Trial> trials{
      // One send with one receive has its own kernel.
      {"send-receive",
       {},
       run_calls,
       {{kSendRecv, 2, ncclUint32},
        {kSendRecv, 257, ncclUint32},
        {kSendRecv, 100'003, ncclUint32},
        {kAllToAllv, 3'001, ncclUint32}}},
      {"bias", {}, run_with_bias, {{kAllReduce, 1'001, ncclFloat}, {kAllReduce, 1'001, ncclHalf}}},
      {"quantized",
       {},
       run_quantized,
       {{kAllReduce, 10'001, ncclBfloat16}, {kAllReduce, 1'024, ncclHalf}, {kAllReduce, 1'001, ncclFloat}}},
      {kPut, {}, run_as_puts, {{kSendRecv, 2, ncclUint32}, {kSendRecv, 10'001, ncclUint32}}},
      {kReplay,
       {},
       run_in_graph,
       {{kAllReduce, 260, ncclFloat}, {kAllReduce, 10'001, ncclUint32}, {kSendRecv, 1'001, ncclUint32}}}};
  for (const Variant variant : kVariants) {
    if (!implements(variant, Kind::kAllReduce, 2)) continue;
    const Setup setup{name_of(variant)};
    trials.push_back({setup.variant, setup, run_calls,
                      variant == Variant::kOneShotWord ? small_all_reduces() : all_reduces()});
    trials.push_back({"narrow-floats", setup, run_calls, narrow_floats(variant)});
    trials.push_back({"other-collectives", setup, run_calls, other_collectives(variant)});
    for (const Trial& trial : features_of(variant)) trials.push_back(trial);
  }
  // One block only: with all blocks, a Simple variant needs megabytes before it reuses its staging buffer.
  trials.push_back(
      {"several-rounds", {name_of(Variant::kTwoShotBulk), 1}, run_calls, {{kAllReduce, 400'004, ncclFloat}}});
  return trials;
}

}  // namespace tutti::doctor
