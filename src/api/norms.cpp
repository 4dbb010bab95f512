// The entry points of tutti/overlap.h for the all-reduces that end in a norm.
#include "api/norms.hpp"

#include <cmath>
#include <type_traits>

#include "api/checks.hpp"
#include "api/guard.hpp"
#include "comm/group.hpp"
#include "comm/handles.hpp"
#include "overlap/norm.hpp"
#include "plan/make_work.hpp"
#include "support/spans.hpp"

namespace tutti::api {
namespace {

template <class Void>
auto* aligned(std::string_view name, Void* buffer, std::size_t alignment = Epilogue::kPackBytes) {
  if (reinterpret_cast<std::uintptr_t>(buffer) % alignment != 0)
    fail(ncclInvalidArgument, "{} is not aligned to {} bytes", name, alignment);
  return reinterpret_cast<std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>*>(buffer);
}

/// Checks the fields that both norms have.
template <class Norm>
Epilogue checked_common_fields(const Norm& norm, const Matrix& matrix) {
  const DataType& type = checked_type(matrix.type);
  if (matrix.type != ncclFloat && matrix.type != ncclHalf && matrix.type != ncclBfloat16)
    fail(ncclInvalidArgument, "a norm is for float, half or bfloat16, not {}", type.name);
  if (!(norm.epsilon >= 0)) fail(ncclInvalidArgument, "epsilon is {}, not 0 or more", norm.epsilon);
  check_buffer("out", norm.out, matrix.rows);
  return {.sum = aligned("matrix", matrix.data),
          .out = aligned("out", norm.out),
          .residual = aligned("residual", norm.residual),
          .bias = aligned("bias", norm.bias),
          .rows = matrix.rows,
          .row_bytes = static_cast<std::uint32_t>(matrix.columns * type.bytes),
          .epsilon = norm.epsilon,
          .arithmetic = {.element = type.element},
          .element_bytes = type.bytes};
}

struct NamedBuffer {
  std::string_view name;
  const std::byte* data;
  std::uint64_t bytes;
};

void check_disjoint(const NamedBuffer& one, const NamedBuffer& other, bool may_be_same = false) {
  if (one.data == nullptr || other.data == nullptr || (may_be_same && one.data == other.data)) return;
  if (!buffers_overlap(one.data, one.bytes, other.data, other.bytes)) return;
  if (may_be_same) fail(ncclInvalidArgument, "{} overlaps {}, but is not the same", one.name, other.name);
  fail(ncclInvalidArgument, "{} and {} overlap", one.name, other.name);
}

/// A thread reads an element of a matrix before it writes that element, so only whole matrices of one type
/// may coincide.
void check_aliasing(const Epilogue& norm) {
  const NamedBuffer matrix{"matrix", norm.sum, norm.bytes()};
  const NamedBuffer residual{"residual", norm.residual, norm.bytes()};
  const NamedBuffer out{"out", norm.out, norm.rows * norm.out_row_bytes()};
  const NamedBuffer residual_out{"residual_out", norm.residual_out, norm.bytes()};
  const NamedBuffer scales{"scales", norm.scales,
                           (norm.output == NormOutput::kFp8PerRow ? norm.rows : 1) * sizeof(float)};
  for (const NamedBuffer& input : {matrix, residual}) {
    check_disjoint(out, input, norm.output == NormOutput::kElement);
    check_disjoint(residual_out, input, true);
  }
  check_disjoint(matrix, residual);
  check_disjoint(out, residual_out);
  for (const NamedBuffer& other : {matrix, residual, out, residual_out}) check_disjoint(scales, other);
}

Epilogue checked_norm(const tuttiRmsNorm_t& norm, const Matrix& matrix) {
  const int output = norm.output;
  if (output < tuttiNormUnquantized || output > tuttiNormFp8PerRow)
    fail(ncclInvalidArgument, "output is {}, not from 0 to 2", output);
  if (!std::isfinite(norm.weight_offset))
    fail(ncclInvalidArgument, "weight_offset is {}, not a finite number", norm.weight_offset);
  Epilogue checked = checked_common_fields(norm, matrix);
  check_buffer("weight", norm.weight, matrix.rows);
  checked.kind = EpilogueKind::kRmsNorm;
  checked.output = static_cast<NormOutput>(output);
  checked.residual_out = aligned("residual_out", norm.residual_out);
  checked.weight = aligned("weight", norm.weight);
  checked.weight_offset = norm.weight_offset;
  if (checked.output != NormOutput::kElement) {
    check_buffer("scales", norm.scales, matrix.rows);
    checked.scales = aligned("scales", norm.scales, sizeof(float));
  }
  check_aliasing(checked);
  return checked;
}

}  // namespace

void check_matrix(std::size_t rows, std::size_t columns, ncclDataType_t type) {
  constexpr std::size_t kMaxColumns = std::size_t{1} << 28;
  if (columns == 0 || columns > kMaxColumns)
    fail(ncclInvalidArgument, "columns is {}, not from 1 to {}", columns, kMaxColumns);
  checked_bytes(rows, checked_type(type));
  if (rows > SIZE_MAX / columns) fail(ncclInvalidArgument, "{} rows are more than any memory holds", rows);
  checked_bytes(rows * columns, checked_type(type));
}

Epilogue checked_norm(const tuttiLayerNorm_t& norm, const Matrix& matrix) {
  Epilogue checked = checked_common_fields(norm, matrix);
  check_buffer("scale", norm.scale, matrix.rows);
  checked.kind = EpilogueKind::kLayerNorm;
  checked.weight = aligned("scale", norm.scale);
  checked.shift = aligned("shift", norm.shift);
  check_aliasing(checked);
  return checked;
}

namespace {

template <class Norm>
ncclResult_t submit_norm(const char* function, const Matrix& matrix, const Norm* norm, ncclComm_t comm,
                         tuttiStream_t stream) {
  return guard(function, [&] {
    group::refuse_if_open(kWhyNoOverlapInGroup);
    const auto communicator = handles::find(comm);
    check_matrix(matrix.rows, matrix.columns, matrix.type);
    check_buffer("matrix", matrix.data, matrix.rows);
    Epilogue checked = checked_norm(required(norm, "norm"), matrix);
    checked.arithmetic.fp8 =
        fp8_encoding(ncclFloat8e4m3, communicator->peer_table().info(communicator->rank()).device.fnuz);
    all_reduce_norm(*communicator, checked, matrix.type, stream);
  });
}

}  // namespace
}  // namespace tutti::api

ncclResult_t tuttiAllReduceLayerNorm(void* matrix, size_t rows, size_t columns, ncclDataType_t datatype,
                                     const tuttiLayerNorm_t* norm, ncclComm_t comm, tuttiStream_t stream) {
  return tutti::api::submit_norm(__func__, {matrix, rows, columns, datatype}, norm, comm, stream);
}

ncclResult_t tuttiAllReduceRmsNorm(void* matrix, size_t rows, size_t columns, ncclDataType_t datatype,
                                   const tuttiRmsNorm_t* norm, ncclComm_t comm, tuttiStream_t stream) {
  return tutti::api::submit_norm(__func__, {matrix, rows, columns, datatype}, norm, comm, stream);
}
