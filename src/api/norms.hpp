// The checks that overlaps share with the all-reduces that end in a norm.
#pragma once

#include <tutti/overlap.h>

#include <cstddef>
#include <string_view>

#include "layout/epilogue.hpp"

namespace tutti::api {

inline constexpr std::string_view kWhyNoOverlapInGroup =
    "a group would separate the collective from its kernels";

void check_matrix(std::size_t rows, std::size_t columns, ncclDataType_t type);

/// The matrix that is summed. It has passed check_matrix().
struct Matrix {
  void* data;
  std::size_t rows;
  std::size_t columns;
  ncclDataType_t type;
};

Epilogue checked_norm(const tuttiLayerNorm_t& norm, const Matrix& matrix);

}  // namespace tutti::api
