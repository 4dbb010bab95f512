// The results that the error bound of docs/quantization.md allows a quantized all-reduce.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "harness/numbers.hpp"

namespace tutti::harness {

/// A result may be longer than the inputs: it is then the sum of inputs that repeat, in whole blocks.
class QuantizedSum {
 public:
  /// `inputs` has each rank's elements. `numbers` must outlive this.
  QuantizedSum(const Numbers& numbers, int bits, std::span<const std::vector<std::byte>> inputs);

  /// The indices of the elements that are outside the bound.
  [[nodiscard]] std::vector<std::size_t> find_wrong(std::span<const std::byte> result) const;
  /// The norm of the error over the norm of the exact sum.
  [[nodiscard]] double relative_error(std::span<const std::byte> result) const;

 private:
  struct Allowed {
    double exact;
    double low;
    double high;
  };

  const Numbers& numbers_;
  std::vector<Allowed> allowed_;
};

/// `count` elements from the standard normal distribution. Each seed gives others.
std::vector<std::byte> normal_elements(const Numbers& numbers, std::size_t count, unsigned seed);

}  // namespace tutti::harness
