// The memory that holds a rank's end of each pipe to another host, and the mailboxes of its proxy.
//
// On each channel a pipe has its FifoControl, the slots that the peer writes, and the slots from which it is
// written to. A slot opens with a line for the piece's WireHeader, so that both cross in one write. Where the
// NIC reaches the device's memory, the data lies at the same offsets in a second arena there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/runtime.hpp"
#include "plan/machine.hpp"

namespace tutti::ofi {

/// Offsets into one rank's arena. Any rank can work out any other's.
class NetLayout {
 public:
  /// A word that writes without data can come from and go to.
  static constexpr std::size_t kDummyWord = 0;
  static constexpr std::size_t kArrived = kCacheLineBytes / 2;  ///< ProxyFifo::arrived

  struct Fifo {
    std::size_t start = 0;
    std::uint32_t channels = 0;
    std::uint32_t slot_pitch = 0;

    [[nodiscard]] std::uint32_t channel_pitch() const {
      return std::uint32_t{sizeof(FifoControl)} + 2 * kNetFifoDepth * slot_pitch;
    }
    [[nodiscard]] std::size_t bytes() const { return std::size_t{channels} * channel_pitch(); }
    [[nodiscard]] std::size_t control(std::uint32_t channel) const {
      return start + std::size_t{channel} * channel_pitch();
    }
    [[nodiscard]] std::size_t inbox(std::uint32_t channel, std::uint32_t slot) const {
      return control(channel) + sizeof(FifoControl) + std::size_t{slot} * slot_pitch;
    }
    [[nodiscard]] std::size_t outbox(std::uint32_t channel, std::uint32_t slot) const {
      return inbox(channel, kNetFifoDepth + slot);
    }
  };

  /// A ProxyFifo.
  struct ProxyFifoLayout {
    std::size_t taken = 0;
    std::size_t capacity = 0;

    [[nodiscard]] std::size_t entry(std::size_t index) const {
      return taken + kCacheLineBytes + index * sizeof(ReadyFlag);
    }
  };

  NetLayout(const MachineModel& machine, int rank);

  [[nodiscard]] Fifo fifo(Traffic traffic, int peer) const;
  /// One for each channel.
  [[nodiscard]] std::span<const ProxyFifoLayout> proxy_fifos() const { return proxy_fifos_; }
  [[nodiscard]] std::size_t bytes() const { return wide_.start + neighbours_.size() * wide_.bytes(); }

 private:
  const Placement& placement_;
  int home_;
  std::vector<int> neighbours_;
  std::vector<ProxyFifoLayout> proxy_fifos_;
  Fifo narrow_;  ///< the first of each sort
  Fifo wide_;
};

/// Expects the rank's device to be current.
class NetStaging {
 public:
  NetStaging(const MachineModel& machine, int rank, std::optional<int> node);

  void add_device_memory(backend::Stream stream) {
    device_ = backend::allocate_staging(layout_.bytes(), stream);
  }
  void drop_device_memory() { device_.reset(); }

  [[nodiscard]] const NetLayout& layout() const { return layout_; }
  [[nodiscard]] std::span<std::byte> host() const { return {host_.get(), layout_.bytes()}; }
  /// Empty if data lies in host memory.
  [[nodiscard]] std::span<std::byte> device() const { return {device_.get(), device_ ? layout_.bytes() : 0}; }

  // As kernels see them.
  [[nodiscard]] FifoEnd end(Traffic traffic, int peer) const;
  [[nodiscard]] std::vector<ProxyFifo> proxy_fifos() const;

 private:
  NetLayout layout_;
  backend::Memory host_;
  backend::Memory mapped_;
  backend::Memory device_;
};

}  // namespace tutti::ofi
