// Finding the fastest way to do a GEMM, and noticing when even that is slow.
//
// A BLAS picks its kernel from a table. For a GPU or a shape that the table does not know, the pick can be
// ten times too slow, and nothing says so.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "bert/device/blas.hpp"

namespace tutti::bert {

/// The seconds that the device takes over what `enqueue` gives it.
using Stopwatch = std::function<double(const std::function<void()>& enqueue)>;

/// Repeats the work, on a GPU in a graph so that launches are not what is timed.
Stopwatch device_stopwatch(tuttiStream_t stream);

struct Choice {
  std::string name;
  Gemm gemm;
  Multiply multiply;
  double seconds = 0;
  double default_seconds = 0;  ///< of the first form, done the way that the BLAS prefers
  std::size_t tried = 0;
  bool slow = false;  ///< far slower than the large GEMM leads one to expect

  [[nodiscard]] double tflops() const { return gemm.flops() / seconds / 1e12; }
};

class GemmCheck {
 public:
  /// Times a large GEMM for the device's rate, and a tiny one for the cost of a call.
  GemmCheck(Blas& blas, const Queue& queue, Stopwatch stopwatch);

  /// Times every algorithm for each of `forms`, any of which would do.
  [[nodiscard]] Choice choose(const std::string& name, std::span<const Gemm> forms) const;
  /// For m rows and a weight of n outputs and k inputs, in either layout.
  [[nodiscard]] Choice choose(const std::string& name, std::size_t m, std::size_t n, std::size_t k) const;
  /// For `m` rows, with the weight of `whole` as it lies.
  [[nodiscard]] Choice choose_like(const Choice& whole, std::size_t m) const;

  [[nodiscard]] const Choice& large() const { return large_; }

 private:
  [[nodiscard]] Choice fastest(const std::string& name, std::span<const Gemm> forms) const;
  [[nodiscard]] harness::Buffer operand(std::size_t count, std::size_t rows, Strides strides) const;
  [[nodiscard]] double expected_seconds(Gemm gemm) const;

  Blas& blas_;
  Queue queue_;
  Stopwatch stopwatch_;
  std::vector<std::byte> noise_;
  Choice large_;
  double call_seconds_;
};

}  // namespace tutti::bert
