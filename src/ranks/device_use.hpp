// Counts the communicators that a process has on each device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

namespace tutti {

/// Exists for as long as a rank may launch on a device.
class DeviceUse {
 public:
  /// `communicator` is the same for all ranks of one.
  DeviceUse(int device, std::uint64_t communicator) : key_(device, communicator) {
    const std::scoped_lock lock(mutex());
    earlier_ = static_cast<std::uint32_t>(std::ranges::count_if(ranks(), [this](const auto& entry) {
      return entry.first.first == key_.first && entry.first != key_;
    }));
    ++ranks()[key_];
  }
  DeviceUse(const DeviceUse&) = delete;
  DeviceUse& operator=(const DeviceUse&) = delete;
  ~DeviceUse() {
    const std::scoped_lock lock(mutex());
    if (const auto entry = ranks().find(key_); --entry->second == 0) ranks().erase(entry);
  }

  /// The other communicators that were on the device when this was made.
  [[nodiscard]] std::uint32_t earlier() const { return earlier_; }

 private:
  using Key = std::pair<int, std::uint64_t>;

  static std::mutex& mutex() {
    static std::mutex mutex;
    return mutex;
  }
  static std::map<Key, int>& ranks() {
    static auto& ranks = *new std::map<Key, int>;  // a release may still run at exit
    return ranks;
  }

  Key key_;
  std::uint32_t earlier_ = 0;
};

}  // namespace tutti
