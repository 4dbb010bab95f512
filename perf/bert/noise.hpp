// Numbers that look random, and are the same on every rank and machine.
#pragma once

#include <cstdint>

#include "support/math.hpp"

namespace tutti::bert {

constexpr std::uint32_t random_word(std::uint64_t seed, std::uint64_t index) {
  return static_cast<std::uint32_t>(hash_combine(hash_combine(seed, index), seed) >> 32);
}

/// A whole number from -127 to 127, which even bfloat16 holds exactly. The standard deviation is about 74.
constexpr int random_level(std::uint64_t seed, std::uint64_t index) {
  return static_cast<int>(std::uint64_t{random_word(seed, index)} * 255 >> 32) - 127;
}

}  // namespace tutti::bert
