// Tests with a rank on each GPU. They are small enough for an emulator.
#pragma once

#include <algorithm>
#include <numeric>

#include "support/test_comm.hpp"

namespace tutti::test {

class OnEachGpu : public DeviceTest {
 protected:
  /// A rank on each GPU, up to eight. A lone GPU gets three ranks.
  static Devices all_gpus() {
    if (harness::device_count() == 1) return {{0, 0, 0}};
    std::vector<int> devices(static_cast<std::size_t>(std::min(harness::device_count(), 8)));
    std::iota(devices.begin(), devices.end(), 0);
    return {devices};
  }

  /// An array on each rank's device. Rank r's array is filled with first + r.
  template <class T>
  static std::vector<Array<T>> arrays_of(const TestComm& world, std::size_t size, T first) {
    return world.on_each_device([&](int rank) { return Array<T>(size, static_cast<T>(first + rank)); });
  }

  /// The sum over the ranks of arrays_of(world, size, 1).
  static int total_of(const TestComm& world) { return world.size() * (world.size() + 1) / 2; }

  /// Small staging buffers: an emulator clears them quickly, and a small call takes several rounds.
  class SmallStaging {
    ScopedSetting blocks_{"NCCL_MAX_CTAS", "2"};
    ScopedSetting slots_{"NCCL_BUFFSIZE", "32768"};
  };
};

}  // namespace tutti::test
