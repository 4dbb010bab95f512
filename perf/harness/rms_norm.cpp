#include "harness/rms_norm.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace tutti::harness {
namespace {

constexpr int kResidualSource = -1;
constexpr std::uint64_t kInputValues = 17;

double input_value(std::uint64_t drawn) { return static_cast<double>(drawn) / 4 - 2; }

}  // namespace

RmsNormProblem::RmsNormProblem(const Shape& shape, bool fnuz)
    : shape_(shape),
      numbers_(shape.type, fnuz),
      out_numbers_(shape.output == tuttiNormUnquantized ? shape.type : ncclFloat8e4m3, fnuz),
      residual_(shape.rows * shape.columns * numbers_.size()),
      bias_(shape.columns * numbers_.size()),
      weight_(bias_.size()),
      new_residual_(residual_.size()),
      normalised_(shape.rows * shape.columns) {
  const auto store = [this](Bytes& to, std::size_t index, double value) {
    const Bits bits = numbers_.encode(value);
    numbers_.store(to.data(), index, bits);
    return numbers_.decode(bits);
  };
  std::vector<double> biases;
  std::vector<double> weights;
  for (std::size_t i = 0; i < shape.columns; ++i) {
    biases.push_back(store(bias_, i, static_cast<double>(i % 13) / 8 - 0.75));
    weights.push_back(store(weight_, i, static_cast<double>(i % 251) / 64 - 2) + shape.weight_offset);
  }
  for (std::size_t row = 0; row < shape.rows; ++row) {
    const std::span values = std::span(normalised_).subspan(row * shape.columns, shape.columns);
    const int exponent = static_cast<int>((shape.first_row + row) % 5) - 11;  // rows differ in their norms
    double squares = 0;
    for (std::size_t i = 0; i < shape.columns; ++i) {
      const std::size_t index = row * shape.columns + i;
      const auto drawn = static_cast<double>(draw(kResidualSource, index, 8191));
      const double residual = store(residual_, index, std::ldexp(drawn - 4095, exponent));
      double sum = (shape.has_residual ? residual : 0) + (shape.has_bias ? biases[i] : 0);
      for (int rank = 0; rank < shape.ranks; ++rank) sum += input_value(draw(rank, index, kInputValues));
      values[i] = store(new_residual_, index, sum);
      squares += values[i] * values[i];
    }
    const double root = std::sqrt(squares / static_cast<double>(shape.columns) + kEpsilon);
    for (std::size_t i = 0; i < shape.columns; ++i) values[i] *= weights[i] / root;
  }
}

std::uint64_t RmsNormProblem::draw(int source, std::size_t index, std::uint64_t limit) const {
  std::uint64_t bits =
      (shape_.first_row * shape_.columns + index) * 64 + static_cast<std::uint64_t>(source + 2);
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15;
  return (bits >> 32) * limit >> 32;
}

RmsNormProblem::Bytes RmsNormProblem::input(int rank) const {
  std::array<Bits, kInputValues> codes{};
  for (std::uint64_t i = 0; i < kInputValues; ++i) codes.at(i) = numbers_.encode(input_value(i));
  Bytes bytes(residual_.size());
  for (std::size_t i = 0; i < normalised_.size(); ++i)
    numbers_.store(bytes.data(), i, codes.at(draw(rank, i, kInputValues)));
  return bytes;
}

tuttiRmsNorm_t RmsNormProblem::arguments(tuttiRmsNorm_t buffers) const {
  if (!shape_.has_residual) buffers.residual = nullptr;
  if (!shape_.has_bias) buffers.bias = nullptr;
  buffers.epsilon = kEpsilon;
  buffers.weight_offset = shape_.weight_offset;
  buffers.output = shape_.output;
  return buffers;
}

std::size_t RmsNormProblem::count_wrong(const Results& results) const {
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < results.residual.size() / numbers_.size(); ++i)
    wrong += numbers_.load(results.residual.data(), i) != numbers_.load(new_residual_.data(), i) ? 1 : 0;
  for (std::size_t row = 0; row < results.out.size() / out_numbers_.size() / shape_.columns; ++row)
    wrong += count_wrong_in_row(results, row);
  return wrong;
}

std::size_t RmsNormProblem::count_wrong_in_row(const Results& results, std::size_t row) const {
  constexpr double kFp32Error = 1e-5;  // of a long sum
  const std::span values = std::span(normalised_).subspan(row * shape_.columns, shape_.columns);
  const bool fp8 = shape_.output != tuttiNormUnquantized;
  const double largest = fp8 ? out_numbers_.decode(out_numbers_.encode(1e9)) : HUGE_VAL;
  const double relative = std::ldexp(1, -out_numbers_.digits()) + kFp32Error;
  const double absolute = out_numbers_.decode(1) / 2;  // among subnormals

  std::size_t wrong = 0;
  double scale = fp8 ? kStaticScale : 1;
  if (shape_.output == tuttiNormFp8PerRow) {
    const double expected =
        std::abs(std::ranges::max(values, {}, [](double x) { return std::abs(x); })) / largest;
    scale = results.scales.at(row);
    wrong += scale > 0 && std::abs(scale - expected) <= kFp32Error * expected + 1e-37 ? 0 : 1;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double expected = std::clamp(values[i] / scale, -largest, largest);
    const double actual = out_numbers_.decode(out_numbers_.load(results.out.data(), row * values.size() + i));
    wrong += std::abs(actual - expected) <= relative * std::abs(expected) + absolute ? 0 : 1;
  }
  return wrong;
}

}  // namespace tutti::harness
