#include "support/trial.hpp"

#include <fmt/core.h>

#include <cmath>
#include <random>

#include "harness/exact.hpp"
#include "harness/guard.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kGapBytes = 64;  ///< at least, before each buffer

/// Floats lie in [-2, 2), so that sums round and products stay finite. Integers have any bits.
Bits random_element(const harness::Numbers& numbers, std::mt19937_64& random) {
  if (numbers.is_float()) return numbers.encode(std::uniform_real_distribution(-2.0, 2.0)(random));
  return random() >> (64 - 8 * numbers.size());
}

}  // namespace

const harness::Numbers& numbers_of(ncclDataType_t type, bool fnuz) {
  static const std::vector<harness::Numbers> all = [] {
    std::vector<harness::Numbers> made;
    for (int i = 0; i < 2 * ncclNumTypes; ++i)
      made.emplace_back(static_cast<ncclDataType_t>(i / 2), i % 2 == 1);
    return made;
  }();
  return all.at(2 * type + (fnuz ? 1 : 0));
}

std::string describe(const Scenario& scenario) {
  const Case& call = scenario.call;
  return fmt::format("{} of {} {} ({}, root {}) on {} ranks, {}, {}, seed {}", name_of(call.pattern),
                     call.count, harness::kTypeNames.at(call.type), harness::kOpNames.at(call.op), call.root,
                     call.ranks, scenario.in_place ? "in place" : "out of place",
                     scenario.misaligned ? "misaligned" : "aligned", scenario.seed);
}

Trial::Trial(const Scenario& scenario, bool fnuz)
    : scenario_(scenario), numbers_(numbers_of(scenario.call.type, fnuz)) {
  std::mt19937_64 random(scenario.seed);
  const std::size_t size = numbers_.size();
  for (int number = 0; number < call().ranks; ++number) {
    Rank& rank = ranks_.emplace_back();
    const bool misaligned = scenario.misaligned && random() % 3 != 0;
    const std::byte guard = harness::guard_value(number);
    const auto reserve = [&](std::size_t count, std::byte filling) {
      const std::size_t aligned = (rank.allocation.size() / kGapBytes + 2) * kGapBytes;
      const std::size_t at = aligned + (misaligned ? random() % 16 : 0);
      rank.allocation.resize(at + count * size + kGapBytes, filling);
      return at;
    };
    const harness::Layout layout = layout_of(call(), number);
    const std::size_t larger = std::max(layout.in_count, layout.out_count);
    if (scenario.in_place) {
      const std::size_t both = reserve(larger, guard);
      rank.in = both + layout.in_place_in * size;
      rank.out = both + layout.in_place_out * size;
    } else {
      rank.in = reserve(layout.in_count, ~guard);  // so that a copy which runs past both ends shows
      rank.out = reserve(layout.out_count, guard);
    }
    rank.allocation.resize(rank.allocation.size() + harness::guard_bytes(larger * size, call().ranks), guard);

    const bool exact = scenario.exact_inputs || !reduces(call().pattern);
    rank.scalar = exact ? exact_scalar(numbers_, number) : random_element(numbers_, random);
    for (std::size_t i = 0; i < layout.in_count; ++i) {
      numbers_.store(&rank.allocation[rank.in], i,
                     exact ? exact_input(numbers_, call(), number, i + scenario.seed)
                           : random_element(numbers_, random));
    }
  }
  predict();
}

void Trial::predict() {
  std::vector<Bits> scalars;
  for (const Rank& rank : ranks_) scalars.push_back(rank.scalar);
  const auto input = [&](std::size_t rank, std::size_t index) {
    return numbers_.load(&ranks_[rank].allocation[ranks_[rank].in], index);
  };
  std::vector<Bits> column(ranks_.size());
  const auto result = [&](const harness::Segment& segment, std::size_t index) {
    if (segment.source != harness::Segment::kReduction) return input(segment.source, index);
    for (std::size_t rank = 0; rank < column.size(); ++rank) column[rank] = input(rank, index);
    return numbers_.reduce(call().op, column, scalars);
  };

  for (int number = 0; number < call().ranks; ++number) {
    std::byte* out = &expected_.emplace_back(rank(number).allocation)[rank(number).out];
    for (const harness::Segment& segment : layout_of(call(), number).segments) {
      for (std::size_t i = 0; i < segment.count; ++i)
        numbers_.store(out, segment.out + i, result(segment, segment.in + i));
    }
  }
}

::testing::AssertionResult Trial::verdict() const {
  for (std::size_t number = 0; number < ranks_.size(); ++number) {
    const Rank& rank = ranks_[number];
    if (rank.allocation == expected_[number]) continue;
    const std::size_t out_bytes = layout_of(call(), static_cast<int>(number)).out_count * numbers_.size();
    for (std::size_t at = 0; at < rank.allocation.size(); ++at) {
      if (rank.allocation[at] == expected_[number][at]) continue;
      const auto failure = [&](const std::string& what) {
        return ::testing::AssertionFailure()
               << fmt::format("{}: rank {} {}", describe(scenario_), number, what);
      };
      if (at < rank.out || at >= rank.out + out_bytes) {
        return failure(fmt::format("changed byte {}, outside its output at {}", at, rank.out));
      }
      const std::size_t index = (at - rank.out) / numbers_.size();
      const Bits found = numbers_.load(&rank.allocation[rank.out], index);
      const Bits wanted = numbers_.load(&expected_[number][rank.out], index);
      if (scenario_.exact_inputs && is_acceptable(numbers_, call(), found, wanted)) continue;
      return failure(fmt::format("has {:#x} for element {}, not {:#x}", found, index, wanted));
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tutti::test
