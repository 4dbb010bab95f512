// The cost rows: what each variant moves, and how often it waits.
#pragma once

#include <cstdint>

#include "layout/work.hpp"
#include "plan/placement.hpp"

namespace tutti {

/// Traffic is in multiples of Work::bytes, for the busiest link or rank.
struct Shape {
  /// What goes from host to host.
  struct Across {
    double port = 0;     ///< out of one rank, or into it
    double steps = 0;    ///< crossings, one after another, for each chunk
    double startup = 0;  ///< further ones, once
    double fan = 1;      ///< pieces that a rank sends for one of them
  };

  std::uint32_t slices;  ///< pieces in a chunk
  double pair;           ///< between two ranks of a host
  double port;           ///< out of one rank, or into it, within its host
  double touched;        ///< read and written by one rank
  double steps;          ///< waits for each chunk
  double startup;        ///< further waits, once
  Across across{};
};

Shape shape_of(Variant variant, Kind kind, const Placement& placement);

}  // namespace tutti
