// The host back end's kernels for epilogues.
#include "algorithms/epilogue/local.hpp"
#include "kernels/dispatch_norm.hpp"
#include "kernels/host/context.hpp"
#include "kernels/host/kernels.hpp"

namespace tutti {

void run_kernel(const DeviceComm& comm, const AllReduceNorm& fused, HostEnvironment environment,
                VectorUnit unit) {
  HostContext ctx(environment, unit);
  run_all_reduce_norm(ctx, comm, fused);
}

void run_kernel(const DeviceComm& comm, const Epilogue& epilogue, HostEnvironment environment,
                VectorUnit unit) {
  HostContext ctx(environment, unit);
  run_epilogue(ctx, comm, epilogue);
}

}  // namespace tutti
