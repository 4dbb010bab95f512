// What a test that links flaky_fabric.cpp can make it do.
#pragma once

#include <atomic>
#include <cstdint>

namespace flaky_fabric {

/// An RDMA provider to offer, on the NICs nic0 and nic1, beside TCP. Its traffic goes over TCP too.
enum class Imitation : std::uint8_t { kNone, kVerbs, kEfa, kCxi };

struct Controls {
  std::atomic<Imitation> imitation = Imitation::kNone;
  std::atomic<bool> rdma_open_fails = false;
  std::atomic<bool> rdma_is_dead = false;  ///< writes never complete
  /// Writes fail whose completion data, in the bits of `lost_mask`, equals `lost_data`. 0 is none.
  std::atomic<std::uint32_t> lost_mask = 0;
  std::atomic<std::uint32_t> lost_data = 0;
  std::atomic<bool> queue_fails = false;  ///< the next read gives an error without a context
  std::atomic<bool> event_fails = false;  ///< the next read of an event queue gives an error

  /// Counts what a provider would refuse or crash on. Each is also printed.
  std::atomic<int> broken_rules = 0;
  std::atomic<int> open_endpoints = 0;
  std::atomic<std::uint32_t> traffic_class = 0;  ///< of the latest endpoint
};

Controls& controls();

}  // namespace flaky_fabric
