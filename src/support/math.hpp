// Integer helpers for host and device. They take values: device code cannot bind a reference to a
// host constant, as std::min would.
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
  return (value + divisor - 1) / divisor;  // NOLINT(clang-analyzer-core.DivideZero): it imagines 0 ranks
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// A step of a hash.
constexpr std::uint64_t hash_combine(std::uint64_t hash, std::uint64_t value) {
  const std::uint64_t product = (hash + value + 1) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 29);
}

/// How much of [offset, offset + most) lies inside [0, total).
constexpr std::uint32_t clip(std::uint64_t offset, std::uint32_t most, std::uint64_t total) {
  // Subtracted before the test: after it, clang marks the difference as one that cannot wrap, and then
  // deletes the test for GPU targets, unless it has the flag of cmake/flags.cmake.
  const auto inside = static_cast<std::uint32_t>(min_of(total - offset, most));
  return offset < total ? inside : 0;
}

}  // namespace tutti
