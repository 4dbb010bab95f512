// Blas on cuBLASLt, which offers a choice of algorithms. cuBLAS is column-major, so it computes
// C^T = B^T A^T.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "bert/device/blas.hpp"
#include "bert/failure.hpp"
#include "support/math.hpp"

namespace tutti::bert {
namespace {

constexpr std::size_t kWorkspaceBytes = std::size_t{32} * kMiB;
constexpr std::size_t kAllocationAlignment = 256;
constexpr int kAlgorithmsListed = 32;
constexpr std::size_t kAlgorithmsOffered = 8;

void check_blas(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS cannot {}: {}", action, cublasLtGetStatusString(status));
}

template <class Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <class Handle, class Create, class... Arguments>
Shared<Handle> create(Create make, cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  check_blas(make(&handle, arguments...), "create an object");
  return {handle, destroy};
}

/// `Value` must be the type that the attribute is documented to have.
template <class Value, class Set, class Object, class Attribute>
void set_attribute(Set set, const Object& object, Attribute attribute, std::integral auto given) {
  const auto value = static_cast<Value>(given);
  check_blas(set(object.get(), attribute, &value, sizeof value), "set an attribute");
}

cudaDataType blas_type(Type type) {
  if (type == Type::kFloat) return CUDA_R_32F;
  return type == Type::kHalf ? CUDA_R_16F : CUDA_R_16BF;
}

Shared<cublasLtMatrixLayout_t> describe_matrix(Type type, std::size_t rows, std::size_t columns,
                                               Strides strides, std::size_t count) {
  auto matrix = create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, blas_type(type), columns,
                       rows, static_cast<std::int64_t>(strides.row));
  const auto set = cublasLtMatrixLayoutSetAttribute;
  set_attribute<std::int32_t>(set, matrix, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
  set_attribute<std::int64_t>(set, matrix, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides.matrix);
  return matrix;
}

struct Description {
  /// `multiprocessors` is how many to plan for; 0 for all.
  Description(Type type, const Gemm& gemm, int multiprocessors)
      : product(create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        a(describe_matrix(type, gemm.m, gemm.k, gemm.a, gemm.count)),
        b(describe_matrix(type, gemm.b_rows(), gemm.b_columns(), gemm.b, gemm.count)),
        c(describe_matrix(type, gemm.m, gemm.n, gemm.c, gemm.count)),
        scale(gemm.scale) {
    set_attribute<std::int32_t>(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSA,
                                int{gemm.layout == Layout::kNByK ? CUBLAS_OP_T : CUBLAS_OP_N});
    set_attribute<std::int32_t>(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET,
                                multiprocessors);
  }

  Shared<cublasLtMatmulDesc_t> product;
  Shared<cublasLtMatrixLayout_t> a;
  Shared<cublasLtMatrixLayout_t> b;
  Shared<cublasLtMatrixLayout_t> c;
  float scale;
};

Shared<cublasLtMatmulPreference_t> describe_limits(Type type, const Gemm& gemm) {
  auto limits = create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  const auto set = cublasLtMatmulPreferenceSetAttribute;
  const auto align = [&](cublasLtMatmulPreferenceAttributes_t operand, std::size_t columns) {
    set_attribute<std::uint32_t>(set, limits, operand,
                                 std::gcd(columns * size_of(type), kAllocationAlignment));
  };
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.b_columns());
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.k);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.n);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.n);
  set_attribute<std::uint64_t>(set, limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The other schemes round partial sums to the type of C.
  set_attribute<std::uint32_t>(set, limits, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                               int{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  return limits;
}

/// The SM count to plan for, or 0 for all. On a shared GPU, GEMMs planned for all SMs run one after the
/// other, each with tiles too small to be fast.
int share_of_multiprocessors(int ranks_per_device) {
  int device = 0;
  int count = 0;
  if (cudaGetDevice(&device) != cudaSuccess ||
      cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device) != cudaSuccess) {
    fail("cannot count the GPU's multiprocessors");
  }
  return ranks_per_device > 1 ? std::max(count / ranks_per_device, 1) : 0;
}

/// A thread block cluster needs adjacent free SMs. While other ranks' collective kernels are spread over the
/// GPU and wait for this rank, a cluster of more than two blocks might never be scheduled.
constexpr std::array<std::uint16_t, 4> kSmallClusters{
    CUBLASLT_CLUSTER_SHAPE_2x1x1, CUBLASLT_CLUSTER_SHAPE_1x2x1, CUBLASLT_CLUSTER_SHAPE_1x1x1,
    CUBLASLT_CLUSTER_SHAPE_AUTO};

bool has_large_clusters(const cublasLtMatmulHeuristicResult_t& listed) {
  std::uint16_t shape = CUBLASLT_CLUSTER_SHAPE_AUTO;
  std::size_t written = 0;
  check_blas(cublasLtMatmulAlgoConfigGetAttribute(&listed.algo, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, &shape,
                                                  sizeof shape, &written),
             "describe an algorithm");
  return std::ranges::find(kSmallClusters, shape) == kSmallClusters.end();
}

class CuBlas : public Blas {
 public:
  CuBlas(const Queue& queue, int ranks_per_device)
      : queue_(queue),
        shares_gpu_(ranks_per_device > 1),
        multiprocessors_(share_of_multiprocessors(ranks_per_device)) {}

  [[nodiscard]] std::string name() const override {
    const std::size_t version = cublasLtGetVersion();
    return fmt::format("cuBLAS {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  [[nodiscard]] std::vector<Multiply> algorithms(const Gemm& gemm) override {
    const Description description(queue_.type, gemm, multiprocessors_);
    std::vector<Multiply> offered;
    for (const cublasLtMatmulHeuristicResult_t& listed : list(description, gemm)) {
      offered.emplace_back([this, description, listed](const std::byte* a, const std::byte* b, std::byte* c) {
        multiply(description, listed.algo, a, b, c);
      });
    }
    return offered;
  }

 private:
  [[nodiscard]] std::vector<cublasLtMatmulHeuristicResult_t> list(const Description& description,
                                                                  const Gemm& gemm) const {
    std::vector<cublasLtMatmulHeuristicResult_t> listed(kAlgorithmsListed);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), description.product.get(), description.b.get(), description.a.get(),
        description.c.get(), description.c.get(), describe_limits(queue_.type, gemm).get(), kAlgorithmsListed,
        listed.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    check_blas(status, "list algorithms");
    listed.resize(static_cast<std::size_t>(count));
    std::erase_if(listed, [](const auto& one) { return one.state != CUBLAS_STATUS_SUCCESS; });
    if (shares_gpu_) {
      for (auto& one : listed) shrink_clusters(description, one);
      if (!std::ranges::all_of(listed, has_large_clusters)) std::erase_if(listed, has_large_clusters);
    }
    listed.resize(std::min(listed.size(), kAlgorithmsOffered));
    return listed;
  }

  /// Gives `listed` a small cluster if possible. For some shapes, every listed algorithm has large clusters.
  void shrink_clusters(const Description& description, cublasLtMatmulHeuristicResult_t& listed) const {
    for (const std::uint16_t shape : std::span(kSmallClusters).first(3)) {
      if (!has_large_clusters(listed)) return;
      cublasLtMatmulAlgo_t changed = listed.algo;
      check_blas(cublasLtMatmulAlgoConfigSetAttribute(&changed, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, &shape,
                                                      sizeof shape),
                 "change an algorithm");
      cublasLtMatmulHeuristicResult_t needs{};
      const cublasStatus_t status = cublasLtMatmulAlgoCheck(
          handle_.get(), description.product.get(), description.b.get(), description.a.get(),
          description.c.get(), description.c.get(), &changed, &needs);
      if (status == CUBLAS_STATUS_SUCCESS && needs.workspaceSize <= kWorkspaceBytes) listed.algo = changed;
    }
  }

  void multiply(const Description& description, const cublasLtMatmulAlgo_t& algorithm, const std::byte* a,
                const std::byte* b, std::byte* c) const {
    const float zero = 0;
    check_blas(
        cublasLtMatmul(handle_.get(), description.product.get(), &description.scale, b, description.b.get(),
                       a, description.a.get(), &zero, c, description.c.get(), c, description.c.get(),
                       &algorithm, workspace_.get(), kWorkspaceBytes, queue_.stream),
        "multiply");
  }

  Queue queue_;
  bool shares_gpu_;
  int multiprocessors_;
  Shared<cublasLtHandle_t> handle_ = create(cublasLtCreate, cublasLtDestroy);
  harness::Buffer workspace_ = harness::allocate(kWorkspaceBytes);
};

}  // namespace

std::unique_ptr<Blas> open_blas(const Queue& queue, int ranks_per_device) {
  return std::make_unique<CuBlas>(queue, ranks_per_device);
}

}  // namespace tutti::bert
