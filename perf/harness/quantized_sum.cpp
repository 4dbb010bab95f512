#include "harness/quantized_sum.hpp"

#include <tutti/quantized.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace tutti::harness {

QuantizedSum::QuantizedSum(const Numbers& numbers, int bits, std::span<const std::vector<std::byte>> inputs)
    : numbers_(numbers), allowed_(inputs.front().size() / numbers.size()) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double largest = numbers.decode(numbers.encode(kInfinity) - 1);
  const auto rounded = [&](double value) {
    return numbers.decode(numbers.encode(std::clamp(value, -largest, largest)));
  };

  for (std::size_t first = 0; first < allowed_.size(); first += TUTTI_QUANTIZED_BLOCK) {
    const std::span block = std::span(allowed_).subspan(
        first, std::min<std::size_t>(TUTTI_QUANTIZED_BLOCK, allowed_.size() - first));
    double magnitudes = 0;
    for (const std::vector<std::byte>& input : inputs) {
      double magnitude = std::numeric_limits<float>::min();
      for (std::size_t i = 0; i < block.size(); ++i) {
        const double value = numbers.decode(numbers.load(input.data(), first + i));
        block[i].exact += value;
        if (std::isfinite(value)) magnitude = std::max(magnitude, std::abs(value));
      }
      magnitudes += magnitude;
    }

    const int levels = (1 << (bits - 1)) - 1;
    const auto stays_finite = [&](const Allowed& one) {
      return std::abs(one.exact) + 1.02 * magnitudes / levels <= largest;
    };
    const double bound = 1.02 * magnitudes / (std::ranges::all_of(block, stays_finite) ? levels : levels - 1);
    for (auto& [exact, low, high] : block) {
      low = high = exact;
      if (!std::isfinite(exact)) continue;
      low = exact - bound < -largest ? -kInfinity : rounded(exact - bound);
      high = exact + bound > largest ? kInfinity : rounded(exact + bound);
    }
  }
}

std::vector<std::size_t> QuantizedSum::find_wrong(std::span<const std::byte> result) const {
  std::vector<std::size_t> wrong;
  for (std::size_t i = 0; i < result.size() / numbers_.size(); ++i) {
    const double value = numbers_.decode(numbers_.load(result.data(), i));
    const auto& [exact, low, high] = allowed_[i % allowed_.size()];
    const bool right = std::isnan(exact) ? std::isnan(value) : low <= value && value <= high;
    if (!right) wrong.push_back(i);
  }
  return wrong;
}

double QuantizedSum::relative_error(std::span<const std::byte> result) const {
  double errors = 0;
  double sums = 0;
  for (std::size_t i = 0; i < result.size() / numbers_.size(); ++i) {
    const double exact = allowed_[i % allowed_.size()].exact;
    const double error = numbers_.decode(numbers_.load(result.data(), i)) - exact;
    errors += error * error;
    sums += exact * exact;
  }
  return std::sqrt(errors / sums);
}

std::vector<std::byte> normal_elements(const Numbers& numbers, std::size_t count, unsigned seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution normal;
  std::vector<std::byte> elements(count * numbers.size());
  for (std::size_t i = 0; i < count; ++i) numbers.store(elements.data(), i, numbers.encode(normal(random)));
  return elements;
}

}  // namespace tutti::harness
