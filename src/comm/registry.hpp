// The buffers that a rank has registered.
//
// To register is not collective. The rank has each peer's venue map the buffer, and writes the addresses
// at which the peers see it into a row on the device. Kernels pass these on (algorithms/zero_copy.hpp).
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/company.hpp"
#include "comm/resources.hpp"

namespace tutti {

/// For any thread. Calls that change it expect the device to be current.
class Registry {
 public:
  /// Unique in the process, and never 0.
  using Serial = std::uint32_t;

  Registry(Company& company, Resources& resources, std::string label);

  /// A buffer that peers cannot reach is accepted too, and is never offered. Nor is any unless it `shares`.
  Serial add(std::span<std::byte> buffer, bool shares);
  /// Collective.
  Serial add_window(std::span<std::byte> buffer, bootstrap::Session& session);

  /// No later call offers the buffer. Kernels that are queued may still use it, until sweep().
  void remove(Serial serial);
  /// Frees the rows and the mappings of removed buffers, if `idle()` says that no kernel can use them.
  void sweep(const std::function<bool()>& idle);

  /// Throws ncclInvalidArgument for an unknown serial, as the others do.
  [[nodiscard]] std::span<std::byte> buffer(Serial serial) const;

  /// Where this rank's device sees a part of a peer's buffer in a window.
  [[nodiscard]] std::byte* target(Serial window, int peer, std::uint64_t offset, std::uint64_t bytes) const;

  [[nodiscard]] std::optional<Offer> offer(const std::byte* begin, std::uint64_t bytes) const;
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
    std::optional<std::uint32_t> row;  ///< set if all peers can reach the buffer
    std::vector<Target> window;        ///< by rank
  };

  /// Returns the buffer's address as each rank sees it. Throws if one cannot.
  [[nodiscard]] std::vector<std::uint64_t> share(Serial serial, const Entry& entry) const;
  void unshare(Serial serial) const;
  void write_row(std::uint32_t row, std::vector<std::uint64_t> addresses, Serial serial) const;
  std::uint32_t take_row();
  [[nodiscard]] const Entry& entry_of(Serial serial) const;

  Company& company_;
  Resources& resources_;
  std::string label_;
  mutable std::mutex mutex_;
  std::map<Serial, Entry> entries_;
  std::map<Serial, Entry> removed_;
  std::vector<std::uint32_t> free_rows_;
};

}  // namespace tutti
