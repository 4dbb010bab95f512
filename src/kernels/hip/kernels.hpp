// The kernels, as hipLaunchKernel wants them. Each takes an Endpoint and its work descriptor.
#pragma once

#include <tutti/config.h>

#include "layout/work.hpp"
#include "topology/architecture.hpp"

namespace tutti {

/// The kernels' launch bound.
inline constexpr std::uint32_t kMaxThreads = architecture_of(TUTTI_BACKEND_AMD ? "gfx" : "sm_").lanes;

// For the common case (kernels/specialized.hpp).
const void* common_kernel(Family family, int ranks);
const void* common_word_sum_kernel(int ranks, Element element);
const void* common_fusion_kernel(int ranks);
const void* common_norm_kernel(int ranks);

const void* word_kernel();
const void* packet_kernel();
const void* bulk_kernel();
const void* routed_kernel();
const void* zero_copy_kernel();
const void* fusion_kernel();
const void* transfer_kernel();
const void* exchange_kernel();
const void* signal_kernel();
const void* bias_kernel();
const void* fused_norm_kernel();
const void* layer_norm_kernel();
const void* tile_wait_kernel();
const void* link_test_kernel();

/// Takes nothing, and does nothing.
const void* empty_kernel();

/// Takes only the word in which to store the time.
const void* clock_kernel();

}  // namespace tutti
