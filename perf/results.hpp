// The results of a perf run.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/layout.hpp"

namespace tutti::perf {

/// Trivially copyable, for Worker::all_gather().
struct RankInfo {
  int rank = 0;
  int group = 0;
  int pid = 0;
  int device = 0;
  std::array<char, 64> host{};
  std::array<char, 32> bus_id{};
  std::array<char, 64> name{};
};

struct LibraryInfo {
  std::string name;
  double init_seconds = 0;             ///< communicator creation plus the first call
  std::optional<double> mib_per_rank;  ///< device memory allocated during that time
};

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

struct Measurement {
  double microseconds = 0;
  std::optional<std::uint64_t> wrong;  ///< elements, over all ranks; nothing if unchecked
  std::vector<double> trials{};        ///< each trial's time; `microseconds` is the median
};

/// One size, out of place or in place.
struct Cell {
  Measurement tutti;
  std::optional<Measurement> peer;

  [[nodiscard]] std::optional<double> ratio() const {
    if (!peer || tutti.microseconds <= 0) return std::nullopt;
    return peer->microseconds / tutti.microseconds;
  }
};

/// The bytes that one rank's link carries in each direction, as a multiple of the call's larger buffer.
inline double bus_factor(const harness::Case& call) {
  using enum harness::Pattern;
  const double others = static_cast<double>(call.ranks - 1) / call.ranks;
  const bool whole = call.pattern == kBroadcast || call.pattern == kReduce || call.pattern == kSendRecv;
  return (whole ? 1 : others) * (call.pattern == kAllReduce ? 2 : 1);
}

struct Row {
  harness::Case call;
  std::size_t bytes = 0;  ///< of the larger buffer
  std::optional<Cell> out_of_place;
  Cell in_place;
  int cycle = 0;

  [[nodiscard]] std::vector<Cell> cells() const {
    return out_of_place ? std::vector{*out_of_place, in_place} : std::vector{in_place};
  }

  /// In GB/s.
  [[nodiscard]] double algorithm_bandwidth(const Measurement& measurement) const {
    return measurement.microseconds > 0 ? static_cast<double>(bytes) / measurement.microseconds / 1e3 : 0;
  }

  /// The algorithm bandwidth scaled to the traffic on one rank's link, so comparable across rank counts.
  [[nodiscard]] double bus_bandwidth(const Measurement& measurement) const {
    return algorithm_bandwidth(measurement) * bus_factor(call);
  }
};

struct Results {
  std::vector<RankInfo> ranks;
  std::vector<LibraryInfo> libraries;  ///< Tutti, then the peer
  std::vector<Row> rows;
};

struct Summary {
  std::uint64_t wrong = 0;  ///< wrong elements, including the peer library's
  double bus_bandwidth = 0;
  std::optional<double> mean_ratio;  ///< geometric
  std::optional<double> min_ratio;
};

Summary summarise(const Results& results);

}  // namespace tutti::perf
