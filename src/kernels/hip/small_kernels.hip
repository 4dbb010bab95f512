// The small kernels: one-sided signals, the wait for tiles, the link test, an empty kernel, and one that
// reads the clock.
#include "algorithms/link_test.hpp"
#include "algorithms/p2p/signal.hpp"
#include "algorithms/tile_wait.hpp"
#include "kernels/hip/context.hpp"
#include "kernels/hip/kernels.hpp"

namespace tutti {

__global__ void tutti_signal(const TUTTI_GRID_CONSTANT DeviceComm comm,
                             const TUTTI_GRID_CONSTANT Signal signal) {
  GpuContext ctx;
  run_signal(ctx, comm, signal);
}

__global__ void tutti_tile_wait(const TUTTI_GRID_CONSTANT DeviceComm comm,
                                const TUTTI_GRID_CONSTANT TileWait wait) {
  GpuContext ctx;
  run_tile_wait(ctx, comm, wait);
}

__global__ void tutti_link_test(const DeviceComm /*comm*/, const TUTTI_GRID_CONSTANT LinkTest test) {
  GpuContext ctx;
  run_link_test(ctx, test);
}

__global__ void tutti_empty() {}

__global__ void tutti_clock(std::uint64_t* ticks) { GpuContext::store_word(ticks, GpuContext::clock()); }

const void* signal_kernel() { return reinterpret_cast<const void*>(tutti_signal); }
const void* tile_wait_kernel() { return reinterpret_cast<const void*>(tutti_tile_wait); }
const void* link_test_kernel() { return reinterpret_cast<const void*>(tutti_link_test); }
const void* empty_kernel() { return reinterpret_cast<const void*>(tutti_empty); }
const void* clock_kernel() { return reinterpret_cast<const void*>(tutti_clock); }

}  // namespace tutti
