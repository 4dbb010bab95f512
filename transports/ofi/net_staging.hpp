// The memory that holds a rank's end of each pipe to another host, and the mailboxes of its proxy.
//
// On each channel a pipe has its PipeControl, the slots that the peer writes, and the slots from which it is
// written to. A slot opens with a line for the piece's Heading, so that both cross in one write. Where the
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
class Layout {
 public:
  /// A word that writes without data can come from and go to.
  static constexpr std::size_t kScrap = 0;
  static constexpr std::size_t kArrived = kLineBytes / 2;  ///< Mailbox::arrived

  struct Pipe {
    std::size_t start = 0;
    std::uint32_t channels = 0;
    std::uint32_t slot_pitch = 0;

    [[nodiscard]] std::uint32_t channel_pitch() const {
      return std::uint32_t{sizeof(PipeControl)} + 2 * kRelayDepth * slot_pitch;
    }
    [[nodiscard]] std::size_t bytes() const { return std::size_t{channels} * channel_pitch(); }
    [[nodiscard]] std::size_t control(std::uint32_t channel) const {
      return start + std::size_t{channel} * channel_pitch();
    }
    [[nodiscard]] std::size_t inbox(std::uint32_t channel, std::uint32_t slot) const {
      return control(channel) + sizeof(PipeControl) + std::size_t{slot} * slot_pitch;
    }
    [[nodiscard]] std::size_t outbox(std::uint32_t channel, std::uint32_t slot) const {
      return inbox(channel, kRelayDepth + slot);
    }
  };

  /// A Mailbox.
  struct Box {
    std::size_t taken = 0;
    std::size_t capacity = 0;

    [[nodiscard]] std::size_t entry(std::size_t index) const {
      return taken + kLineBytes + index * sizeof(Mark);
    }
  };

  Layout(const Machine& machine, int rank);

  [[nodiscard]] Pipe pipe(Traffic traffic, int peer) const;
  /// One for each channel.
  [[nodiscard]] std::span<const Box> mailboxes() const { return mailboxes_; }
  [[nodiscard]] std::size_t bytes() const { return wide_.start + neighbours_.size() * wide_.bytes(); }

 private:
  const Placement& placement_;
  int home_;
  std::vector<int> neighbours_;
  std::vector<Box> mailboxes_;
  Pipe narrow_;  ///< the first of each sort
  Pipe wide_;
};

/// Expects the rank's device to be current.
class Arena {
 public:
  Arena(const Machine& machine, int rank, std::optional<int> node);

  void add_device_memory(backend::Stream stream) {
    device_ = backend::allocate_window(layout_.bytes(), stream);
  }
  void drop_device_memory() { device_.reset(); }

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] std::span<std::byte> host() const { return {host_.get(), layout_.bytes()}; }
  /// Empty if data lies in host memory.
  [[nodiscard]] std::span<std::byte> device() const { return {device_.get(), device_ ? layout_.bytes() : 0}; }

  // As kernels see them.
  [[nodiscard]] PipeEnd end(Traffic traffic, int peer) const;
  [[nodiscard]] std::vector<Mailbox> mailboxes() const;

 private:
  Layout layout_;
  backend::Memory host_;
  backend::Memory mapped_;
  backend::Memory device_;
};

}  // namespace tutti::ofi
