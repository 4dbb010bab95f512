// The host back end's kernels behind include/tutti/overlap.h.
#include "algorithms/epilogue/two_shot_norm.hpp"
#include "algorithms/tile_wait.hpp"
#include "kernels/host/context.hpp"
#include "kernels/host/kernels.hpp"

namespace tutti {
namespace {

struct HostNormContext : HostContext {
  using HostContext::HostContext;
  static float group_sum(Moment /*moment*/, float value, std::uint32_t /*group*/) { return value; }
};

}  // namespace

void run_kernel(const DeviceComm& comm, const AllReduceNorm& fused, HostEnvironment environment,
                VectorUnit unit) {
  HostNormContext ctx(environment, unit);
  run_all_reduce_norm(ctx, comm, fused);
}

void run_kernel(const DeviceComm& /*comm*/, const LayerNorm& norm, HostEnvironment environment,
                VectorUnit unit) {
  HostNormContext ctx(environment, unit);
  run_layer_norm(ctx, norm);
}

void run_kernel(const DeviceComm& comm, const TileWait& wait, HostEnvironment /*environment*/,
                VectorUnit unit) {
  HostContext ctx({.oversubscribed = true}, unit);  // the application's thread may need this core
  run_tile_wait(ctx, comm, wait);
}

}  // namespace tutti
