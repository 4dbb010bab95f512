// Blas on OpenBLAS, which has one GEMM algorithm, in fp32 only. 16-bit operands are converted to fp32.

#include <cblas.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "bert/device/blas.hpp"

namespace tutti::bert {
namespace {

/// Computes one product, ignoring Gemm::count.
void sgemm(const Gemm& gemm, const float* a, const float* b, float* c) {
  const auto side = [](std::size_t value) { return static_cast<blasint>(value); };
  cblas_sgemm(CblasRowMajor, CblasNoTrans, gemm.layout == Layout::kNByK ? CblasTrans : CblasNoTrans,
              side(gemm.m), side(gemm.n), side(gemm.k), gemm.scale, a, side(gemm.a.row), b, side(gemm.b.row),
              0, c, side(gemm.c.row));
}

std::vector<float> widened_matrix(Type type, const std::byte* matrix, std::size_t rows, std::size_t columns,
                                  Strides strides) {
  std::vector<float> values(rows * columns);
  for (std::size_t row = 0; row < rows; ++row) {
    widen(type, matrix + row * strides.row * size_of(type),
          std::span(values).subspan(row * columns, columns));
  }
  return values;
}

void multiply_one(Type type, const Gemm& gemm, const std::byte* a, const std::byte* b, std::byte* c) {
  if (type == Type::kFloat) {
    return sgemm(gemm, reinterpret_cast<const float*>(a), reinterpret_cast<const float*>(b),
                 reinterpret_cast<float*>(c));
  }
  Gemm dense = Gemm::dense(gemm.m, gemm.n, gemm.k, gemm.layout);
  dense.scale = gemm.scale;
  std::vector<float> product(gemm.m * gemm.n);
  sgemm(dense, widened_matrix(type, a, gemm.m, gemm.k, gemm.a).data(),
        widened_matrix(type, b, gemm.b_rows(), gemm.b_columns(), gemm.b).data(), product.data());
  for (std::size_t row = 0; row < gemm.m; ++row) {
    narrow(type, std::span(product).subspan(row * gemm.n, gemm.n), c + row * gemm.c.row * size_of(type));
  }
}

class OpenBlas : public Blas {
 public:
  OpenBlas(const Queue& queue, int ranks_per_device) : queue_(queue) {
    if (std::getenv("OPENBLAS_NUM_THREADS") != nullptr) return;
    const int share = static_cast<int>(std::thread::hardware_concurrency()) / ranks_per_device;
    openblas_set_num_threads(std::clamp(share, 1, openblas_get_num_threads()));
  }

  [[nodiscard]] std::string name() const override {
    return fmt::format("OpenBLAS ({} kernels, threads: {})", openblas_get_corename(),
                       openblas_get_num_threads());
  }

  [[nodiscard]] std::vector<Multiply> algorithms(const Gemm& gemm) override {
    return {[queue = queue_, gemm](const std::byte* a, const std::byte* b, std::byte* c) {
      for (std::size_t i = 0; i < gemm.count; ++i) {
        multiply_one(queue.type, gemm, a + queue.bytes(i * gemm.a.matrix), b + queue.bytes(i * gemm.b.matrix),
                     c + queue.bytes(i * gemm.c.matrix));
      }
    }};
  }

 private:
  Queue queue_;
};

}  // namespace

std::unique_ptr<Blas> open_blas(const Queue& queue, int ranks_per_device) {
  return std::make_unique<OpenBlas>(queue, ranks_per_device);
}

}  // namespace tutti::bert
