// The semantics of each collective: which range of which rank's input ends up where in the output.
#pragma once

#include <rccl/rccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tutti::harness {

enum class Pattern : std::uint8_t {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kBroadcast,
  kReduce,
  kGather,
  kScatter,
  kAllToAll,
  kAllToAllv,  ///< with the uneven parts of uneven_parts()
  kSendRecv,   ///< each rank sends to the next
};

inline constexpr std::array<std::string_view, 10> kPatternNames{
    "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce",
    "gather",     "scatter",    "alltoall",       "alltoallv", "sendrecv"};

constexpr std::string_view name_of(Pattern pattern) {
  return kPatternNames.at(static_cast<std::size_t>(pattern));
}

constexpr bool reduces(Pattern pattern) {
  return pattern == Pattern::kAllReduce || pattern == Pattern::kReduceScatter || pattern == Pattern::kReduce;
}

constexpr bool has_root(Pattern pattern) {
  return pattern >= Pattern::kBroadcast && pattern <= Pattern::kScatter;
}

/// One call, as all ranks make it.
struct Case {
  Pattern pattern = Pattern::kAllReduce;
  std::size_t count = 0;  ///< the API's argument
  ncclDataType_t type = ncclFloat;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  int ranks = 1;
};

/// A contiguous range of a rank's output, and its source. Offsets and counts are in elements.
struct Segment {
  static constexpr int kReduction = -1;

  std::size_t out = 0;
  std::size_t count = 0;
  int source = kReduction;  ///< a rank
  std::size_t in = 0;
};

struct Layout {
  std::size_t in_count = 0;  ///< the same on all ranks, whether they use the buffer or not
  std::size_t out_count = 0;
  std::size_t in_place_in = 0;  ///< offsets of the input and the output in an in-place call
  std::size_t in_place_out = 0;
  std::vector<Segment> segments;
};

Layout layout_of(const Case& call, int rank);

/// The counts and offsets, by peer, of both the sends and the receives of kAllToAllv: ranks * count in total.
struct Parts {
  std::vector<std::size_t> counts;
  std::vector<std::size_t> offsets;
};
Parts uneven_parts(const Case& call, int rank);

}  // namespace tutti::harness
