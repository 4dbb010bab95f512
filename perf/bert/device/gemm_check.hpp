// Chooses the fastest algorithm for each GEMM, and detects when even the fastest is slow.
//
// A BLAS picks its kernel from a table. For a GPU or a shape that the table does not know, the pick can be
// ten times too slow, and nothing says so.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "bert/device/blas.hpp"

namespace tutti::bert {

/// Returns the device time, in seconds, of the work that `enqueue` submits.
using Stopwatch = std::function<double(const std::function<void()>& enqueue)>;

/// A Stopwatch that repeats the work. On a GPU it replays a graph, to exclude launch overhead.
Stopwatch device_stopwatch(tuttiStream_t stream);

struct Choice {
  std::string name;
  Gemm gemm;
  Multiply multiply;
  double seconds = 0;
  double default_seconds = 0;  ///< of the first form, with the BLAS's default algorithm
  std::size_t tried = 0;
  bool slow = false;  ///< far slower than the large GEMM's rate predicts

  [[nodiscard]] double tflops() const { return gemm.flops() / seconds / 1e12; }
};

class GemmCheck {
 public:
  /// Times a large GEMM for the device's rate, and a tiny one for the cost of a call.
  GemmCheck(Blas& blas, const Queue& queue, Stopwatch stopwatch);

  /// Times every algorithm for each of the interchangeable `forms`, and returns the fastest.
  [[nodiscard]] Choice choose(const std::string& name, std::span<const Gemm> forms) const;
  /// Chooses for m rows and a weight of n outputs and k inputs, trying both layouts.
  [[nodiscard]] Choice choose(const std::string& name, std::size_t m, std::size_t n, std::size_t k) const;
  /// Chooses for `m` rows, keeping the weight shape and layout of `whole`.
  [[nodiscard]] Choice choose_for_rows(const Choice& whole, std::size_t m) const;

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
