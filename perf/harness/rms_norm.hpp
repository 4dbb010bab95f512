// Inputs for tuttiAllReduceRmsNorm, and a reference in double precision that shares no code with the library.
#pragma once

#include <tutti/overlap.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "harness/numbers.hpp"

namespace tutti::harness {

/// A row's values do not depend on the number of rows. The ranks' inputs have the same sum in any order, up
/// to 32 ranks; the new residual and its sum of squares are rounded.
class RmsNormProblem {
 public:
  using Bytes = std::vector<std::byte>;

  static constexpr float kEpsilon = 0.25F;
  static constexpr float kStaticScale = 1.0F / 200;  ///< the largest results saturate

  struct Shape {
    int ranks = 1;
    std::size_t rows = 0;
    std::size_t columns = 0;
    ncclDataType_t type = ncclBfloat16;
    tuttiNormOutput_t output = tuttiNormUnquantized;
    bool has_residual = true;
    bool has_bias = false;
    float weight_offset = 0;
    std::size_t first_row = 0;  ///< the number of the first row in an endless matrix
  };

  struct Results {
    Bytes out;
    Bytes residual;             ///< empty if the call stores none
    std::vector<float> scales;  ///< read only for tuttiNormFp8PerRow

    bool operator==(const Results&) const = default;
  };

  /// `fnuz` is as for Numbers.
  RmsNormProblem(const Shape& shape, bool fnuz);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::size_t out_bytes() const { return normalised_.size() * out_numbers_.size(); }

  [[nodiscard]] Bytes input(int rank) const;
  [[nodiscard]] const Bytes& residual() const { return residual_; }
  [[nodiscard]] const Bytes& bias() const { return bias_; }
  [[nodiscard]] const Bytes& weight() const { return weight_; }
  [[nodiscard]] const Bytes& new_residual() const { return new_residual_; }
  /// Before any scale, and not rounded.
  [[nodiscard]] const std::vector<double>& normalised() const { return normalised_; }

  /// The arguments of the call. `buffers` has all pointers, of which those that the shape lacks are dropped.
  [[nodiscard]] tuttiRmsNorm_t arguments(tuttiRmsNorm_t buffers) const;

  /// The elements and scales that differ from the reference by more than their one rounding. `results` may
  /// have only the first rows.
  [[nodiscard]] std::size_t count_wrong(const Results& results) const;

 private:
  /// A number below `limit` that depends on all arguments.
  [[nodiscard]] std::uint64_t draw(int source, std::size_t index, std::uint64_t limit) const;
  [[nodiscard]] std::size_t count_wrong_in_row(const Results& results, std::size_t row) const;

  Shape shape_;
  Numbers numbers_;
  Numbers out_numbers_;
  Bytes residual_;
  Bytes bias_;
  Bytes weight_;
  Bytes new_residual_;
  std::vector<double> normalised_;
};

}  // namespace tutti::harness
