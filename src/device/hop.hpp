// A hop is what a rank does with one piece of a routed collective: receive pieces from some FIFOs, reduce
// them with its own data, store the result and send it on. A routed variant is just a schedule of hops.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "support/math.hpp"

namespace tutti {

/// A sequence of ranks: `also`, if set, followed by the `listed` entries of `list` except the one at
/// `skipped_index`.
struct Peers {
  static constexpr int kNone = -1;

  const int* list = nullptr;  ///< null stands for 0, 1, 2, ...
  int listed = 0;
  int skipped_index = kNone;
  int also = kNone;

  static constexpr Peers only(int rank) { return {.also = rank}; }

  [[nodiscard]] constexpr int count() const {
    return listed - (skipped_index != kNone ? 1 : 0) + (also != kNone ? 1 : 0);
  }
  constexpr int operator[](int i) const {
    if (also != kNone && i-- == 0) return also;
    if (skipped_index != kNone && i >= skipped_index) ++i;
    return list != nullptr ? list[i] : i;
  }
};

struct Hop {
  Peers from;                      ///< each sends this rank a piece
  const std::byte* own = nullptr;  ///< this rank's contribution, if any
  int own_index = INT32_MAX;       ///< the position of `own` among the sources, which are reduced in order
  bool own_is_partial = false;     ///< `own` is a partial result, so any weight is already applied
  bool completes = false;          ///< the result has every rank's contribution
  std::byte* out = nullptr;        ///< where the result is stored, if anywhere
  Peers to;                        ///< each is sent the result
  std::uint32_t bytes = 0;         ///< 0 if there is nothing to do

  [[nodiscard]] constexpr int sources() const { return from.count() + (own != nullptr ? 1 : 0); }
  /// Which of the sources `own` is; INT32_MAX if it is null.
  [[nodiscard]] constexpr int own_source() const {
    return own != nullptr ? min_of(own_index, from.count()) : INT32_MAX;
  }
};

/// Chunks go round-robin over the blocks. A block runs all hops of one chunk before it starts the next.
template <class S>
concept HopSchedule = requires(const S schedule, std::uint64_t chunk) {
  { schedule.chunk_bytes() } -> std::same_as<std::uint64_t>;
  { schedule.hops() } -> std::same_as<int>;
  { schedule.hop(chunk, 0) } -> std::same_as<Hop>;
};

}  // namespace tutti
