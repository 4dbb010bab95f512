#include "backend/host/kernels.hpp"

#include "algorithms/bias.hpp"
#include "algorithms/signal.hpp"
#include "backend/host/context.hpp"
#include "device/dispatch_fusion.hpp"

namespace tutti::backend {

void run_kernel(const Endpoint& self, const Work& work, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_collective(ctx, self, work);
}

void run_kernel(const Endpoint& self, const Fusion& fusion, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_fusion(ctx, self, fusion);
}

void run_kernel(const Endpoint& self, const Transfers& transfers, Surroundings surroundings,
                VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  ProgressTable table;
  run_transfers(ctx, self, transfers, table);
}

void run_kernel(const Endpoint& self, const Signal& signal, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_signal(ctx, self, signal);
}

void run_kernel(const Endpoint& /*self*/, const Bias& bias, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_bias(ctx, bias);
}

}  // namespace tutti::backend
