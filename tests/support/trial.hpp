// One collective call with its buffers, and what they must hold afterwards.
//
// Each rank has one allocation that holds its input and output, at any offsets, among guard bytes. The whole
// allocation is compared afterwards, which detects a stray write, a changed input and an unwritten output.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "harness/layout.hpp"
#include "harness/numbers.hpp"

namespace tutti::test {

using harness::Bits;
using harness::Case;
using harness::Pattern;

inline constexpr std::array kCollectives{Pattern::kAllReduce, Pattern::kAllGather, Pattern::kReduceScatter,
                                         Pattern::kBroadcast, Pattern::kReduce,    Pattern::kGather,
                                         Pattern::kScatter,   Pattern::kAllToAll};

struct Scenario {
  Case call;
  bool in_place = false;
  bool misaligned = false;  ///< most ranks' buffers start at a random byte
  /// Use inputs whose result does not depend on the order of reduction, as the ring needs. Otherwise the
  /// inputs round, and results must match the reference bit for bit.
  bool exact_inputs = false;
  std::uint64_t seed = 0;
};

std::string describe(const Scenario& scenario);

class Trial {
 public:
  struct Rank {
    std::vector<std::byte> allocation;
    std::size_t in = 0;  ///< offsets in `allocation`
    std::size_t out = 0;
    Bits scalar = 0;
  };

  explicit Trial(const Scenario& scenario, bool fnuz = false);

  [[nodiscard]] const Case& call() const { return scenario_.call; }
  [[nodiscard]] const harness::Numbers& numbers() const { return numbers_; }
  [[nodiscard]] Rank& rank(int number) { return ranks_.at(static_cast<std::size_t>(number)); }

  /// Whether every rank's allocation now holds the expected bytes.
  [[nodiscard]] ::testing::AssertionResult verdict() const;

 private:
  void predict();

  Scenario scenario_;
  const harness::Numbers& numbers_;
  std::vector<Rank> ranks_;
  std::vector<std::vector<std::byte>> expected_;
};

/// Shared, since the tables take a while to make.
const harness::Numbers& numbers_of(ncclDataType_t type, bool fnuz = false);

}  // namespace tutti::test
