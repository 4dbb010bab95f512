// The kernels that run an epilogue after an all-reduce. Each kind has its own, since their needs for
// registers differ.
#include "algorithms/epilogue/local.hpp"
#include "kernels/hip/kernels.hpp"
#include "kernels/hip/norm_context.hpp"

namespace tutti {

template <EpilogueKind kKind>
__global__ void __launch_bounds__(kMaxThreads, kKind == EpilogueKind::kLayerNorm ? 2 : 1)
    tutti_epilogue(const TUTTI_GRID_CONSTANT DeviceComm comm, const TUTTI_GRID_CONSTANT Epilogue epilogue) {
  GpuNormContext<> ctx;
  if constexpr (kKind == EpilogueKind::kBias) {
    run_bias(ctx, comm, epilogue);
  } else {
    run_norm<kKind>(ctx, epilogue);
  }
}

const void* epilogue_kernel(EpilogueKind kind) {
  using enum EpilogueKind;
  if (kind == kBias) return reinterpret_cast<const void*>(tutti_epilogue<kBias>);
  return reinterpret_cast<const void*>(kind == kRmsNorm ? tutti_epilogue<kRmsNorm>
                                                        : tutti_epilogue<kLayerNorm>);
}

}  // namespace tutti
