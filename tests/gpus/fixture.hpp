// Tests with a rank on each GPU. They are small enough for an emulator.
#pragma once

#include <algorithm>
#include <numeric>

#include "support/team.hpp"

namespace tutti::test {

class OnEachGpu : public DeviceTest {
 protected:
  /// Up to eight. A lone GPU gets three ranks.
  static Devices all_gpus() {
    if (harness::device_count() == 1) return {{0, 0, 0}};
    std::vector<int> devices(static_cast<std::size_t>(std::min(harness::device_count(), 8)));
    std::iota(devices.begin(), devices.end(), 0);
    return {devices};
  }

  /// Rank r's is full of first + r.
  template <class T>
  static std::vector<Array<T>> arrays_of(const Team& team, std::size_t size, T first) {
    return team.on_each_device([&](int rank) { return Array<T>(size, static_cast<T>(first + rank)); });
  }

  /// Of such arrays, from 1.
  static int total_of(const Team& team) { return team.size() * (team.size() + 1) / 2; }

  /// Small windows, which an emulator clears soon, and so several rounds for a small call.
  class SmallWindows {
    ScopedSetting blocks_{"NCCL_MAX_CTAS", "2"};
    ScopedSetting slots_{"NCCL_BUFFSIZE", "32768"};
  };
};

}  // namespace tutti::test
