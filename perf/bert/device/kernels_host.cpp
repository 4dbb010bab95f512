// kernels.hpp for the host back end.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

#include "bert/device/kernels.hpp"

namespace tutti::bert {
namespace {

using Values = std::vector<float>;

/// Reads one row of `matrix`, which has the type and the width of `like`.
Values row_of(const std::byte* matrix, const Rows& like, std::size_t row = 0) {
  return widened(like.type, matrix + row * like.width * size_of(like.type), like.width);
}

template <class Update>
void update_rows(const Rows& rows, Update update) {
  for (std::size_t row = 0; row < rows.count; ++row) {
    Values values = row_of(rows.elements, rows, row);
    update(row, values);
    narrow(rows.type, values, rows.elements + row * rows.width * size_of(rows.type));
  }
}

void add_to(Values& values, std::span<const float> addend) {
  std::ranges::transform(values, addend, values.begin(), std::plus{});
}

float sum_of(const Values& values) {
  return static_cast<float>(std::reduce(values.begin(), values.end(), 0.0));
}

class LayerNorm {
 public:
  LayerNorm(const Norm& norm, const Rows& rows)
      : scale_(row_of(norm.scale, rows)), shift_(row_of(norm.shift, rows)), epsilon_(norm.epsilon) {}

  void apply(Values& values) const {
    const auto width = static_cast<float>(values.size());
    const float mean = sum_of(values) / width;
    for (float& value : values) value -= mean;
    const auto squares =
        static_cast<float>(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
    const float inverse = 1 / std::sqrt(squares / width + epsilon_);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = values[i] * inverse * scale_[i] + shift_[i];
  }

 private:
  Values scale_;
  Values shift_;
  float epsilon_;
};

}  // namespace

void embed(const Rows& rows, const Lookup* lookups, const Tables& tables, const Norm& norm,
           tuttiStream_t /*stream*/) {
  const LayerNorm layer_norm(norm, rows);
  update_rows(rows, [&](std::size_t row, Values& values) {
    values = row_of(tables.words, rows, lookups[row].word);
    add_to(values, row_of(tables.token_types, rows, lookups[row].token_type));
    add_to(values, row_of(tables.positions, rows, lookups[row].position));
    layer_norm.apply(values);
  });
}

void add_bias(const Rows& rows, const std::byte* bias, tuttiStream_t /*stream*/) {
  const Values addend = row_of(bias, rows);
  update_rows(rows, [&](std::size_t /*row*/, Values& values) { add_to(values, addend); });
}

void add_bias_gelu(const Rows& rows, const std::byte* bias, tuttiStream_t /*stream*/) {
  const Values addend = row_of(bias, rows);
  update_rows(rows, [&](std::size_t /*row*/, Values& values) {
    add_to(values, addend);
    for (float& value : values) value *= (1 + std::erf(value / std::numbers::sqrt2_v<float>)) / 2;
  });
}

void add_and_normalise(const Rows& rows, const std::byte* update, const std::byte* bias, const Norm& norm,
                       tuttiStream_t /*stream*/) {
  const Values addend = row_of(bias, rows);
  const LayerNorm layer_norm(norm, rows);
  update_rows(rows, [&](std::size_t row, Values& values) {
    add_to(values, row_of(update, rows, row));
    add_to(values, addend);
    layer_norm.apply(values);
  });
}

void masked_softmax(const Rows& rows, const float* masks, std::size_t rows_per_mask,
                    tuttiStream_t /*stream*/) {
  update_rows(rows, [&](std::size_t row, Values& values) {
    add_to(values, {masks + row / rows_per_mask * rows.width, rows.width});
    const float maximum = std::ranges::max(values);
    for (float& value : values) value = std::exp(value - maximum);
    const float inverse = 1 / sum_of(values);
    for (float& value : values) value *= inverse;
  });
}

}  // namespace tutti::bert
