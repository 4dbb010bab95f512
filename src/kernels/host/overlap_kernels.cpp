#include "algorithms/epilogue/two_shot_norm.hpp"
#include "algorithms/tile_wait.hpp"
#include "kernels/host/context.hpp"
#include "kernels/host/kernels.hpp"

namespace tutti {
namespace {

struct HostNormContext : HostContext {
  using HostContext::HostContext;
  static float crew_total(Moment /*moment*/, float value, std::uint32_t /*crew*/) { return value; }
};

}  // namespace

void run_kernel(const Endpoint& self, const FusedNorm& fused, Surroundings surroundings, VectorUnit unit) {
  HostNormContext ctx(surroundings, unit);
  run_fused_norm(ctx, self, fused);
}

void run_kernel(const Endpoint& /*self*/, const LayerNorm& norm, Surroundings surroundings, VectorUnit unit) {
  HostNormContext ctx(surroundings, unit);
  run_layer_norm(ctx, norm);
}

void run_kernel(const Endpoint& self, const TileWait& wait, Surroundings /*surroundings*/, VectorUnit unit) {
  HostContext ctx({.crowded = true}, unit);  // the thread that it waits for may need this core
  run_tile_wait(ctx, self, wait);
}

}  // namespace tutti
