// The switch over the variants that are schedules of hops. They share one reduce loop.
#pragma once

#include <cstdint>

#include "algorithms/routed/all_pairs.hpp"
#include "algorithms/routed/ring.hpp"
#include "algorithms/routed/tree.hpp"

namespace tutti {

class RoutedSchedule {
 public:
  constexpr RoutedSchedule(const DeviceComm& comm, const Work& work) : comm_(comm), work_(work) {}

 private:
  template <class Body>
  [[nodiscard]] constexpr auto with_schedule(Body body) const {
    if (work_.variant == Variant::kTree) return body(TreeSchedule(comm_, work_));
    if (work_.variant == Variant::kAllPairs) return body(AllPairsSchedule(comm_, work_));
    return body(RingSchedule(comm_, work_));
  }

  const DeviceComm& comm_;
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
