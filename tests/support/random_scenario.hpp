// Seeded random calls.
#pragma once

#include <cmath>
#include <cstddef>
#include <random>

#include "support/trial.hpp"

namespace tutti::test {

/// Any collective, type and operator. Counts are log-uniform up to `max_count`.
inline Scenario random_scenario(std::mt19937_64& random, int ranks, std::size_t max_count) {
  const Pattern pattern = kCollectives.at(random() % 2 == 0 ? 0 : random() % kCollectives.size());
  const double share = std::uniform_real_distribution(0.0, 1.0)(random);
  return {
      .call = {.pattern = pattern,
               .count = static_cast<std::size_t>(std::pow(max_count, share)),
               .type = static_cast<ncclDataType_t>(random() % ncclNumTypes),
               .op = reduces(pattern) ? static_cast<ncclRedOp_t>(random() % (harness::kMulSum + 1)) : ncclSum,
               .root = has_root(pattern) ? static_cast<int>(random() % static_cast<unsigned>(ranks)) : 0,
               .ranks = ranks},
      .in_place = random() % 2 == 0,
      .misaligned = random() % 2 == 0,
      .seed = random() % 1'000'000};
}

}  // namespace tutti::test
