// The host back end's kernels: they run on the calling thread.
#pragma once

#include "kernels/host/host_progress.hpp"
#include "kernels/host/vector_unit.hpp"
#include "layout/device_comm.hpp"
#include "layout/link_test.hpp"
#include "layout/overlap_work.hpp"
#include "layout/work.hpp"

namespace tutti {

void run_kernel(const Endpoint& self, const Work& work, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const Fusion& fusion, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const Transfers& transfers, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const Signal& signal, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const Bias& bias, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const FusedNorm& fused, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const LayerNorm& norm, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const TileWait& wait, Surroundings surroundings, VectorUnit unit);
void run_kernel(const Endpoint& self, const LinkTest& test, Surroundings surroundings, VectorUnit unit);

}  // namespace tutti
