// Inputs whose results are known, and the check against them.
//
// A rank's input repeats a table of prime length, so misplaced data is detected, and one table is the
// reference for every size. The values come from harness/exact.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "harness/layout.hpp"
#include "harness/numbers.hpp"
#include "harness/platform.hpp"

namespace tutti::perf {

class Workload {
 public:
  Workload(const harness::Case& call, bool fnuz);

  [[nodiscard]] const harness::Numbers& numbers() const { return numbers_; }
  [[nodiscard]] harness::Bits scalar(int rank) const { return scalars_[static_cast<std::size_t>(rank)]; }

  /// Writes `count` elements of a rank's input to a device buffer. Each `salt` gives other data.
  void write_input(std::byte* to, std::size_t count, int rank, std::size_t salt, tuttiStream_t stream) const;

  /// Counts the wrong elements of an output in a device buffer.
  [[nodiscard]] std::uint64_t count_wrong(const std::byte* output, std::span<const harness::Segment> segments,
                                          std::size_t salt, tuttiStream_t stream) const;

 private:
  static constexpr std::size_t kPeriod = 32749;
  /// Holds two periods, so that a whole period is contiguous from any offset in the first.
  using Table = std::vector<std::byte>;

  harness::Numbers numbers_;
  harness::Case call_;
  std::vector<harness::Bits> scalars_;
  std::vector<Table> inputs_;
  Table reduced_;
};

}  // namespace tutti::perf
