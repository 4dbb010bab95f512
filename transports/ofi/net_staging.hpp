// Net staging: the memory for a rank's end of each FIFO to another host, and for its proxy FIFOs.
//
// On each channel a FIFO has a FifoControl, the inbox slots that the peer writes, and the outbox slots that
// this rank sends from. A slot starts with a cache line for the WireHeader, so that header and data cross in
// one write. If the NIC can access device memory, the data is at the same offsets in a second buffer there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/runtime.hpp"
#include "plan/machine.hpp"

namespace tutti::ofi {

/// Offsets into one rank's net staging. Every rank can compute the layout of every other rank.
class NetLayout {
 public:
  static constexpr std::size_t kReadBack = 0;  ///< the target of reads whose data is not used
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

  /// The offsets of one ProxyFifo: the `taken` counter, then the entries.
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
  int host_index_;
  std::vector<int> neighbours_;
  std::vector<ProxyFifoLayout> proxy_fifos_;
  /// The first narrow FIFO and the first wide FIFO. Collectives use wide FIFOs with `neighbours_`.
  Fifo narrow_;
  Fifo wide_;
};

/// Expects the rank's device to be current.
class NetStaging {
 public:
  /// Keeps the buffers allocated for peers that may still write to them.
  struct Memory {
    std::shared_ptr<std::byte> host;
    std::shared_ptr<std::byte> device;
    std::size_t bytes = 0;
  };

  NetStaging(const MachineModel& machine, int rank, std::optional<int> numa_node);

  void add_device_memory(backend::Stream stream) {
    device_ = backend::allocate_staging(layout_.bytes(), stream);
  }
  void drop_device_memory() { device_.reset(); }

  [[nodiscard]] const NetLayout& layout() const { return layout_; }
  [[nodiscard]] std::span<std::byte> host() const { return {host_.get(), layout_.bytes()}; }
  /// Empty if the data is in host memory.
  [[nodiscard]] std::span<std::byte> device() const { return {device_.get(), device_ ? layout_.bytes() : 0}; }

  [[nodiscard]] Memory memory() const { return {host_, device_, layout_.bytes()}; }

  // These return device addresses, for kernels.
  [[nodiscard]] FifoEnd end(Traffic traffic, int peer) const;
  [[nodiscard]] std::vector<ProxyFifo> proxy_fifos() const;

 private:
  NetLayout layout_;
  std::shared_ptr<std::byte> host_;
  backend::Memory mapped_;
  std::shared_ptr<std::byte> device_;
};

}  // namespace tutti::ofi
