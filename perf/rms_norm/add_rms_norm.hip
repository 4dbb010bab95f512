// AddRmsNorm on a GPU. A block takes a row and keeps it in registers, so each byte is accessed once, in
// 16-byte packs. All loads are issued before the first is needed.
#include <array>
#include <stdexcept>

#include "kernels/hip/intrinsics.hpp"
#include "rms_norm/add_rms_norm.hpp"
#include "support/hip.hpp"

namespace tutti::perf {
namespace {

constexpr int kWarp = 32;
constexpr int kPackElements = 8;
using Pack = intrinsics::Pack128;
using Codes = std::array<std::uint16_t, kPackElements>;

__device__ float warp_sum(float value) {
  TUTTI_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value += intrinsics::shuffle_xor(value, distance);
  return value;
}

template <int kPacks>
__global__ void __launch_bounds__(1024) add_rms_norm(const AddRmsNorm call) {
  const std::size_t row_packs = call.columns / kPackElements;
  Pack* const matrix = reinterpret_cast<Pack*>(call.matrix) + blockIdx.x * row_packs;
  Pack* const residual = reinterpret_cast<Pack*>(call.residual) + blockIdx.x * row_packs;
  std::array<Codes, kPacks> sums{};
  std::array<Codes, kPacks> inputs{};
  std::array<Codes, kPacks> weights{};
  const auto for_each_pack = [&](auto body) {
    TUTTI_UNROLL
    for (unsigned i = 0; i < kPacks; ++i) {
      if (const unsigned at = threadIdx.x + i * blockDim.x; at < row_packs) body(i, at);
    }
  };
  for_each_pack([&](unsigned i, unsigned at) {
    sums[i] = std::bit_cast<Codes>(Pack(matrix[at]));
    inputs[i] = std::bit_cast<Codes>(Pack(residual[at]));
    weights[i] = std::bit_cast<Codes>(Pack(reinterpret_cast<const Pack*>(call.weight)[at]));
  });

  float squares = 0;
  for_each_pack([&](unsigned i, unsigned at) {
    TUTTI_UNROLL
    for (int j = 0; j < kPackElements; ++j) {
      inputs[i][j] = intrinsics::narrow_bfloat16(widen_bfloat16(sums[i][j]) + widen_bfloat16(inputs[i][j]));
      squares = fmaf(widen_bfloat16(inputs[i][j]), widen_bfloat16(inputs[i][j]), squares);
    }
    residual[at] = std::bit_cast<Pack>(inputs[i]);
  });
  __shared__ float by_warp[kWarp];
  squares = warp_sum(squares);
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = squares;
  __syncthreads();
  squares = warp_sum(threadIdx.x % kWarp < blockDim.x / kWarp ? by_warp[threadIdx.x % kWarp] : 0);

  const float inverse = rsqrtf(squares / static_cast<float>(call.columns) + call.epsilon);
  for_each_pack([&](unsigned i, unsigned at) {
    Codes results;
    TUTTI_UNROLL
    for (int j = 0; j < kPackElements; ++j)
      results[j] =
          intrinsics::narrow_bfloat16(widen_bfloat16(inputs[i][j]) * inverse * widen_bfloat16(weights[i][j]));
    matrix[at] = std::bit_cast<Pack>(results);
  });
}

}  // namespace

void launch(const AddRmsNorm& call, tuttiStream_t stream) {
  const std::size_t packs = call.columns / kPackElements;
  const bool wide = packs > 1024;
  void* argument = const_cast<AddRmsNorm*>(&call);
  const hipError_t result =
      hipLaunchKernel(reinterpret_cast<const void*>(wide ? add_rms_norm<2> : add_rms_norm<1>),
                      dim3(static_cast<unsigned>(call.rows)),
                      dim3(static_cast<unsigned>(wide ? 1024 : packs)), &argument, 0, stream);
  if (result != hipSuccess) throw std::runtime_error(hipGetErrorString(result));
}

}  // namespace tutti::perf
