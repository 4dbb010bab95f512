// The host back end's kernel behind include/tutti/quantized.h.
#include "algorithms/quantized/all_reduce.hpp"
#include "kernels/host/context.hpp"
#include "kernels/host/kernels.hpp"

namespace tutti {

void run_kernel(const DeviceComm& comm, const QuantizedAllReduce& call, HostEnvironment environment,
                VectorUnit unit) {
  HostContext ctx(environment, unit);
  run_quantized(ctx, comm, call);
}

}  // namespace tutti
