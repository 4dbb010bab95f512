// Spans of a user buffer, ranges of ranks, and loops over batches of ranks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

template <class Byte>
struct BasicSpan {
  Byte* data = nullptr;
  std::uint32_t bytes = 0;
};
using Source = BasicSpan<const std::byte>;
using Sink = BasicSpan<std::byte>;

/// Consecutive ranks.
struct Ranks {
  int first = 0;
  int count = 0;

  [[nodiscard]] constexpr int end() const { return first + count; }
  [[nodiscard]] constexpr bool contains(int rank) const { return first <= rank && rank < end(); }
  /// The i-th rank of a range that may wrap around in a communicator of size `ranks`.
  [[nodiscard]] constexpr int wrapped(int i, int ranks) const {
    return first + i < ranks ? first + i : first + i - ranks;
  }
  [[nodiscard]] constexpr Ranks after(int skipped) const { return {first + skipped, count - skipped}; }
};

/// Calls `body(i)` for each i below min(ranks.count, kRanksAtOnce), and always for i = 0. The loop is
/// unrolled, so that i can index registers. Short batches branch past the remaining iterations.
template <int kRanksAtOnce, class Body>
TUTTI_DEVICE void for_each_unrolled(Ranks ranks, Body body) {
  TUTTI_UNROLL
  for (int i = 0; i < kRanksAtOnce; ++i) {
    if ((i == 2 || i == 4) && ranks.count <= i) break;
    if (i == 0 || i < ranks.count) body(i);
  }
}

/// Calls `body(batch)` once per kRanksAtOnce ranks. `batch` holds all the remaining ranks, so it may be
/// longer.
template <Context Ctx, int kRanksAtOnce, class Body>
TUTTI_DEVICE void for_each_rank_batch(Ranks ranks, Body body) {
  TUTTI_NO_UNROLL
  for (; ranks.count > 0; ranks = ranks.after(kRanksAtOnce)) {
    body(ranks);
    if (kSpecialized<Ctx> && Ctx::kRanks <= kRanksAtOnce) break;
  }
}

/// The entries of `table` for a batch of ranks, which may wrap.
template <int kRanksAtOnce>
TUTTI_DEVICE std::array<std::byte*, kRanksAtOnce> addresses_of(std::byte* const* table,
                                                               const DeviceComm& comm, Ranks batch) {
  std::array<std::byte*, kRanksAtOnce> addresses{};
  for_each_unrolled<kRanksAtOnce>(batch,
                                  [&](int i) { addresses[i] = table[batch.wrapped(i, comm.ranks())]; });
  return addresses;
}

/// The ranks that have an input, and those that have an output.
constexpr Ranks input_ranks(const Work& work, const DeviceComm& comm) {
  return only_root_has_input(work.kind) ? Ranks{work.root, 1} : Ranks{0, comm.ranks()};
}
constexpr Ranks output_ranks(const Work& work, const DeviceComm& comm) {
  return only_root_has_output(work.kind) ? Ranks{work.root, 1} : Ranks{0, comm.ranks()};
}

/// All ranks but this one. They start at the next rank and wrap.
constexpr Ranks all_peers(const DeviceComm& comm) { return {comm.rank + 1, comm.ranks() - 1}; }

/// `ranks` without this rank. `ranks` must be one rank or all.
constexpr Ranks peers_among(Ranks ranks, const DeviceComm& comm) {
  if (ranks.count > 1) return all_peers(comm);
  return {ranks.first, ranks.first == comm.rank ? 0 : ranks.count};
}

/// One span of a user buffer for each rank in `ranks`: a piece of each rank's part, or the pieces of a chunk.
template <class Byte>
struct Parts {
  Ranks ranks;
  Byte* data = nullptr;     ///< where rank 0's span starts, even if rank 0 is not in `ranks`
  std::uint64_t pitch = 0;  ///< 0 if all ranks share one span
  std::uint32_t bytes = 0;
  std::uint32_t last_bytes = bytes;  ///< the last rank's span may be shorter

  [[nodiscard]] constexpr Byte* start_of(int rank) const {
    return data + static_cast<std::uint32_t>(rank) * pitch;
  }
  [[nodiscard]] constexpr BasicSpan<Byte> of(int rank) const {
    if (!ranks.contains(rank)) return {};
    return {start_of(rank), rank == ranks.end() - 1 ? last_bytes : bytes};
  }
  /// The ranks whose spans extend past offset `at`, which must be less than `bytes`.
  [[nodiscard]] constexpr Ranks longer_than(std::uint32_t at) const {
    return {ranks.first, at < last_bytes ? ranks.count : ranks.count - 1};
  }
};
using SourceParts = Parts<const std::byte>;
using SinkParts = Parts<std::byte>;

}  // namespace tutti
