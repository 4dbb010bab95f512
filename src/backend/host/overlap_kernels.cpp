#include "algorithms/tile_wait.hpp"
#include "algorithms/two_shot_norm.hpp"
#include "backend/host/context.hpp"
#include "backend/host/kernels.hpp"

namespace tutti::backend {

void run_kernel(const Endpoint& self, const FusedNorm& fused, bool crowded, VectorUnit unit) {
  HostContext ctx(crowded, unit);
  float table = 0;
  run_fused_norm(ctx, self, fused, &table);
}

void run_kernel(const Endpoint& /*self*/, const LayerNorm& norm, bool crowded, VectorUnit unit) {
  HostContext ctx(crowded, unit);
  float table = 0;
  run_layer_norm(ctx, norm, &table);
}

void run_kernel(const Endpoint& self, const TileWait& wait, bool /*crowded*/, VectorUnit unit) {
  HostContext ctx(true, unit);  // the thread that it waits for may need this core
  run_tile_wait(ctx, self, wait);
}

}  // namespace tutti::backend
