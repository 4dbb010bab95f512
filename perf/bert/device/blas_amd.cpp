// Blas on hipBLAS, which offers no choice of algorithm. hipBLAS is column-major, so it computes
// C^T = B^T A^T.

#define HIPBLAS_V2  // the signatures that ROCm 7 has by default
#include <hipblas/hipblas.h>

#include "bert/device/blas.hpp"
#include "bert/failure.hpp"

namespace tutti::bert {
namespace {

void check_blas(hipblasStatus_t status, const char* action) {
  if (status != HIPBLAS_STATUS_SUCCESS) fail("hipBLAS cannot {}: {}", action, hipblasStatusToString(status));
}

hipDataType blas_type(Type type) {
  if (type == Type::kFloat) return HIP_R_32F;
  return type == Type::kHalf ? HIP_R_16F : HIP_R_16BF;
}

class HipBlas : public Blas {
 public:
  explicit HipBlas(const Queue& queue) : type_(blas_type(queue.type)) {
    hipblasHandle_t handle = nullptr;
    check_blas(hipblasCreate(&handle), "start");
    handle_.reset(handle, hipblasDestroy);
    check_blas(hipblasSetStream(handle, queue.stream), "take a stream");
  }

  [[nodiscard]] std::string name() const override { return "hipBLAS"; }

  [[nodiscard]] std::vector<Multiply> algorithms(const Gemm& gemm) override {
    return {[this, gemm](const std::byte* a, const std::byte* b, std::byte* c) {
      const auto side = [](std::size_t value) { return static_cast<int>(value); };
      const auto stride = [](Strides strides) { return static_cast<hipblasStride>(strides.matrix); };
      const hipblasOperation_t on_b = gemm.layout == Layout::kNByK ? HIPBLAS_OP_T : HIPBLAS_OP_N;
      const float zero = 0;
      check_blas(hipblasGemmStridedBatchedEx(handle_.get(), on_b, HIPBLAS_OP_N, side(gemm.n), side(gemm.m),
                                             side(gemm.k), &gemm.scale, b, type_, side(gemm.b.row),
                                             stride(gemm.b), a, type_, side(gemm.a.row), stride(gemm.a),
                                             &zero, c, type_, side(gemm.c.row), stride(gemm.c),
                                             side(gemm.count), HIPBLAS_COMPUTE_32F, HIPBLAS_GEMM_DEFAULT),
                 "multiply");
    }};
  }

 private:
  hipDataType type_;
  std::shared_ptr<void> handle_;
};

}  // namespace

std::unique_ptr<Blas> open_blas(const Queue& queue, int /*ranks_per_device*/) {
  return std::make_unique<HipBlas>(queue);
}

}  // namespace tutti::bert
