// Integer helpers for host and device. Arguments are passed by value, because device code cannot bind a
// reference to a host constant, as std::min would.
#pragma once

#include <cstdint>
#include <type_traits>

namespace tutti {

inline constexpr std::uint32_t kKiB = 1024;
inline constexpr std::uint32_t kMiB = 1024 * kKiB;

template <class T>
constexpr T min_of(T a, std::type_identity_t<T> b) {
  return b < a ? b : a;
}

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;  // NOLINT(clang-analyzer-core.DivideZero): ranks is never 0
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Mixes `value` into `hash`.
constexpr std::uint64_t hash_combine(std::uint64_t hash, std::uint64_t value) {
  const std::uint64_t product = (hash + value + 1) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 29);
}

/// How much of [offset, offset + length) lies inside [0, total).
constexpr std::uint32_t clip(std::uint64_t offset, std::uint32_t length, std::uint64_t total) {
  // Subtract before the comparison. If the subtraction comes second, clang marks it as non-wrapping and then
  // deletes the comparison on GPU targets, unless it is given the workaround flag in cmake/flags.cmake.
  const auto inside = static_cast<std::uint32_t>(min_of(total - offset, length));
  return offset < total ? inside : 0;
}

}  // namespace tutti
