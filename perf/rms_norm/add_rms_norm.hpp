// The kernel that a serving stack runs after a plain all-reduce, as a baseline.
#pragma once

#include <tutti/backend.h>

#include <cstddef>

namespace tutti::perf {

/// residual += matrix; matrix = RMSNorm(residual) * weight, in bfloat16.
struct AddRmsNorm {
  static constexpr std::size_t kColumnUnit = 256;  ///< `columns` is a multiple of this
  static constexpr std::size_t kMaxColumns = 16'384;

  std::byte* matrix;
  std::byte* residual;
  const std::byte* weight;
  std::size_t rows;
  std::size_t columns;
  float epsilon;
};

void launch(const AddRmsNorm& call, tuttiStream_t stream);

}  // namespace tutti::perf
