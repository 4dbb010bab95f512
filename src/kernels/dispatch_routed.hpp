// A HopSchedule that switches between the routed variants at run time, so that they share one reduce loop.
#pragma once

#include <cstdint>

#include "algorithms/variants.hpp"

namespace tutti {

class RoutedSchedule {
 public:
  constexpr RoutedSchedule(const DeviceComm& comm, const Work& work) : comm_(comm), work_(work) {}

 private:
  template <class Body>
  [[nodiscard]] constexpr auto with_schedule(Body body) const {
#define TUTTI_CASE(id, Schedule, ...) \
  case Variant::id:                   \
    return body(Schedule(comm_, work_));
    switch (work_.variant) {
      TUTTI_VARIANTS(TUTTI_SKIP_ROW, TUTTI_CASE)
      default:
        __builtin_unreachable();
    }
#undef TUTTI_CASE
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
