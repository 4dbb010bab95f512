// The switch over the variants that are schedules of hops. They share one reduce loop.
#pragma once

#include <cstdint>

#include "algorithms/routed/all_pairs.hpp"
#include "algorithms/routed/ring.hpp"
#include "algorithms/routed/tree.hpp"

namespace tutti {

class RoutedSchedule {
 public:
  constexpr RoutedSchedule(const Endpoint& self, const Work& work) : self_(self), work_(work) {}

 private:
  template <class Body>
  [[nodiscard]] constexpr auto with_schedule(Body body) const {
    if (work_.variant == Variant::kTree) return body(TreeSchedule(self_, work_));
    if (work_.variant == Variant::kAllPairs) return body(AllPairsSchedule(self_, work_));
    return body(RingSchedule(self_, work_));
  }

  const Endpoint& self_;
  const Work& work_;

 public:
  [[nodiscard]] constexpr std::uint64_t chunk_bytes() const {
    return with_schedule([](const auto& schedule) { return schedule.chunk_bytes(); });
  }
  [[nodiscard]] constexpr int hops() const {
    return with_schedule([](const auto& schedule) { return schedule.hops(); });
  }
  [[nodiscard]] constexpr Hop hop(std::uint64_t chunk, int index) const {
    return with_schedule([&](const auto& schedule) { return schedule.hop(chunk, index); });
  }
};

}  // namespace tutti
