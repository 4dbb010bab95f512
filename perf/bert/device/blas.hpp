// Matrix products by the back end's BLAS. Matrices are row-major, and sums are in fp32.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bert/device/queue.hpp"

namespace tutti::bert {

/// The shape of B in memory. Checkpoints hold weights as n by k.
enum class Layout : std::uint8_t { kNByK, kKByN };

/// In elements.
struct Strides {
  std::size_t row = 0;
  std::size_t matrix = 0;
};

/// C = scale * A * B, where A is m by k and C is m by n, for each of `count` matrices.
struct Gemm {
  std::size_t m = 0;
  std::size_t n = 0;
  std::size_t k = 0;
  Layout layout = Layout::kNByK;
  Strides a;
  Strides b;
  Strides c;
  std::size_t count = 1;
  float scale = 1;

  /// One product, of matrices without gaps.
  static Gemm dense(std::size_t m, std::size_t n, std::size_t k, Layout layout) {
    return {m, n, k, layout, {k}, {layout == Layout::kNByK ? k : n}, {n}};
  }

  [[nodiscard]] std::size_t b_rows() const { return layout == Layout::kNByK ? n : k; }
  [[nodiscard]] std::size_t b_columns() const { return layout == Layout::kNByK ? k : n; }
  [[nodiscard]] double flops() const {
    return 2 * static_cast<double>(m * n) * static_cast<double>(k * count);
  }
};

/// Enqueues one Gemm with one algorithm. Each operand's offset in its allocation must be a multiple of its
/// column count, which fixes its alignment.
using Multiply = std::function<void(const std::byte* a, const std::byte* b, std::byte* c)>;

class Blas {
 public:
  virtual ~Blas() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  /// The library's algorithms for `gemm`, its default first. They must not outlive this object.
  [[nodiscard]] virtual std::vector<Multiply> algorithms(const Gemm& gemm) = 0;
};

/// `ranks_per_device` counts the ranks that use this rank's device, including this rank.
std::unique_ptr<Blas> open_blas(const Queue& queue, int ranks_per_device);

}  // namespace tutti::bert
