#include "doctor/reference.hpp"

#include <tutti/quantized.h>

#include <cmath>
#include <random>

#include "harness/exact.hpp"

namespace tutti::doctor {

Elements CallData::input(int rank) const {
  Elements elements(harness::layout_of(call, rank).in_count);
  for (std::size_t i = 0; i < elements.size(); ++i)
    elements[i] = harness::exact_input(*numbers, call, rank, seed + i);
  return elements;
}

Elements CallData::output(int rank) const {
  const harness::Layout layout = harness::layout_of(call, rank);
  Elements elements(layout.out_count);
  Elements terms(static_cast<std::size_t>(call.ranks));
  for (const harness::Segment& segment : layout.segments) {
    for (std::size_t i = 0; i < segment.count; ++i) {
      const auto from = [&](int source) {
        return harness::exact_input(*numbers, call, source, seed + segment.in + i);
      };
      const bool reduced = segment.source == harness::Segment::kReduction;
      for (int source = 0; reduced && source < call.ranks; ++source) terms[source] = from(source);
      elements[segment.out + i] = reduced ? numbers->reduce(call.op, terms, {}) : from(segment.source);
    }
  }
  return elements;
}

Elements whole_steps(const CallData& data, int bits, int factor) {
  const int levels = (1 << (bits - 1)) - 1;
  std::mt19937_64 random(data.seed);
  std::uniform_int_distribution steps(-levels, levels);
  Elements elements(data.call.count);
  for (std::size_t i = 0; i < elements.size(); ++i)
    elements[i] = data.numbers->encode(factor * (i % TUTTI_QUANTIZED_BLOCK == 0 ? levels : steps(random)));
  return elements;
}

Elements layer_norm(const harness::Numbers& numbers, const Elements& sum, const NormOperands& operands) {
  const std::size_t columns = operands.scale.size();
  Elements result;
  for (std::size_t start = 0; start < sum.size(); start += columns) {
    const auto at = [&](std::size_t column) {
      return numbers.decode(sum[start + column]) + numbers.decode(operands.residual[start + column]) +
             numbers.decode(operands.bias[column]);
    };
    double mean = 0;
    double variance = 0;
    for (std::size_t i = 0; i < columns; ++i) mean += at(i) / static_cast<double>(columns);
    for (std::size_t i = 0; i < columns; ++i)
      variance += std::pow(at(i) - mean, 2) / static_cast<double>(columns);
    for (std::size_t i = 0; i < columns; ++i) {
      const double normal = (at(i) - mean) / std::sqrt(variance + NormOperands::kEpsilon);
      result.push_back(
          numbers.encode(normal * numbers.decode(operands.scale[i]) + numbers.decode(operands.shift[i])));
    }
  }
  return result;
}

}  // namespace tutti::doctor
