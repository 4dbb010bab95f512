// The host back end's kernels: they run on the calling thread.
#pragma once

#include "backend/host/vector_unit.hpp"
#include "device/endpoint.hpp"
#include "device/overlap_work.hpp"
#include "device/work.hpp"

namespace tutti::backend {

void run_kernel(const Endpoint& self, const Work& work, bool crowded, VectorUnit unit);
void run_kernel(const Endpoint& self, const Fusion& fusion, bool crowded, VectorUnit unit);
void run_kernel(const Endpoint& self, const Transfers& transfers, bool crowded, VectorUnit unit);
void run_kernel(const Endpoint& self, const Signal& signal, bool crowded, VectorUnit unit);
void run_kernel(const Endpoint& self, const Bias& bias, bool crowded, VectorUnit unit);
void run_kernel(const Endpoint& self, const FusedNorm& fused, bool crowded, VectorUnit unit);
void run_kernel(const Endpoint& self, const LayerNorm& norm, bool crowded, VectorUnit unit);
void run_kernel(const Endpoint& self, const TileWait& wait, bool crowded, VectorUnit unit);

}  // namespace tutti::backend
