// A hop: what a rank does with one piece of a routed collective. It takes pieces from some pipes, combines
// them with its own, stores the result and passes it on. A routed variant is only a schedule of hops.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

namespace tutti {

/// Some ranks: `also`, and then those of a list but the one at `gap`.
struct Peers {
  static constexpr int kNone = -1;

  const int* list = nullptr;  ///< if there is none, it counts from 0
  int listed = 0;
  int gap = kNone;
  int also = kNone;

  static constexpr Peers only(int rank) { return {.also = rank}; }

  [[nodiscard]] constexpr int count() const {
    return listed - (gap != kNone ? 1 : 0) + (also != kNone ? 1 : 0);
  }
  constexpr int operator[](int i) const {
    if (also != kNone && i-- == 0) return also;
    if (gap != kNone && i >= gap) ++i;
    return list != nullptr ? list[i] : i;
  }
};

struct Hop {
  Peers from;
  const std::byte* own = nullptr;
  int own_place = INT32_MAX;  ///< among the sources, which are combined in order
  bool own_weighted = false;  ///< it is a partial sum
  bool completes = false;     ///< the result has every rank's contribution
  std::byte* out = nullptr;
  Peers to;
  std::uint32_t bytes = 0;  ///< 0 if there is nothing to do
};

/// Blocks take chunks in turn, and make all the hops of one before the next.
template <class S>
concept HopSchedule = requires(const S schedule, std::uint64_t chunk) {
  { schedule.chunk_bytes() } -> std::same_as<std::uint64_t>;
  { schedule.hops() } -> std::same_as<int>;
  { schedule.hop(chunk, 0) } -> std::same_as<Hop>;
};

}  // namespace tutti
