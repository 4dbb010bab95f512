// The buffers that a rank has registered.
//
// To register is not collective, and only notes the buffer. When a call first offers it, the rank has each
// peer's venue map it, and writes the addresses at which the peers see it into a row of a table. Kernels pass
// these on (algorithms/direct/zero_copy.hpp).
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "connect/resources.hpp"
#include "ranks/peer_table.hpp"

namespace tutti {

/// For any thread, though only one at a time may offer. Calls that change it expect the device to be current.
class Registry {
 public:
  /// Unique in the process, and never 0.
  using Serial = std::uint32_t;

  /// An eager launch that offers a buffer.
  struct Use {
    std::uint64_t offer_number = 0;
    std::uint32_t blocks = 0;
  };

  Registry(PeerTable& peer_table, Resources& resources, std::string label);

  /// A buffer that peers cannot reach is accepted too, and is never offered. Nor is any without `zero_copy`.
  Serial add(std::span<std::byte> buffer, bool zero_copy);
  /// Collective.
  Serial add_window(std::span<std::byte> buffer, bootstrap::Session& session);

  /// No later call or replay offers the buffer. Kernels that are queued may still use it, until
  /// finish_deregistrations().
  void remove(Serial serial);
  /// Frees the rows and the mappings of removed buffers that no queued work uses. False if some are left.
  bool finish_deregistrations();

  /// Throws ncclInvalidArgument for an unknown serial, as the others do.
  [[nodiscard]] std::span<std::byte> buffer(Serial serial) const;

  /// This rank's buffers in them.
  [[nodiscard]] std::vector<std::span<std::byte>> windows() const;

  /// Where this rank's device sees a part of a peer's buffer in a window.
  [[nodiscard]] std::byte* target(Serial window, int peer, std::uint64_t offset, std::uint64_t bytes) const;

  [[nodiscard]] std::optional<Offer> offer(const std::byte* begin, std::uint64_t bytes);
  /// Keeps the buffer mapped for that launch. True if its row must first be copied to the device's table.
  [[nodiscard]] bool use(const Offer& offer, Use launch);

  /// Numbers an eager put. Windows stay mapped for all puts before their removal.
  std::uint64_t count_put() { return ++puts_; }

  /// As DeviceComm::registrations, but in host memory, where a removal shows at once.
  [[nodiscard]] std::uint64_t* host_table() const {
    return reinterpret_cast<std::uint64_t*>(resources_.registrations.get());
  }
  [[nodiscard]] std::size_t size() const;

 private:
  struct Target {
    std::byte* address = nullptr;  ///< null if it is out of reach
    std::uint64_t bytes = 0;
    std::shared_ptr<std::byte> mapping;
  };

  struct Entry {
    std::span<std::byte> buffer;
    std::optional<backend::Allocation> allocation;
    bool eligible = false;               ///< for zero copy, as far as is known
    std::optional<std::uint32_t> row{};  ///< set once all peers have mapped the buffer
    Use latest_use{};
    std::uint64_t puts = 0;        ///< before the removal of a window
    std::vector<Target> window{};  ///< by rank
  };

  /// Throws with the reason if peers cannot map it.
  void check_shareable(const Entry& entry) const;
  [[nodiscard]] bool needs_no_mapping() const;
  /// Returns the buffer's address as each rank sees it. Throws if one cannot.
  [[nodiscard]] std::vector<std::uint64_t> map_in_peers(Serial serial, const Entry& entry) const;
  void unmap_in_peers(Serial serial);
  void map_and_assign_row(Serial serial);
  void invalidate_row(std::uint32_t row) const;
  [[nodiscard]] std::uint64_t* row_at(std::uint32_t row) const {
    return host_table() + row * (peer_table_.infos().size() + 1);
  }
  [[nodiscard]] bool is_unused(const Entry& entry) const;
  [[nodiscard]] std::optional<Serial> find(const std::byte* begin, std::uint64_t bytes) const;
  [[nodiscard]] const Entry& entry_of(Serial serial) const;
  void log(const Entry& entry, std::string_view outcome) const;

  PeerTable& peer_table_;
  Resources& resources_;
  std::string label_;
  mutable std::mutex mutex_;
  std::map<Serial, Entry> entries_;
  std::multimap<const std::byte*, Serial> by_address_;
  std::size_t largest_ = 0;  ///< of the buffers so far
  std::map<Serial, Entry> removed_;
  std::vector<std::uint32_t> free_rows_;
  std::atomic<std::uint64_t> puts_{0};
  std::atomic<bool> awaits_unmapping_{true};  ///< no peer has been slow at it since the latest mapping
};

}  // namespace tutti
