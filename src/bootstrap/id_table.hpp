// The unique ids that one server accepts. An id that is never used costs only its entry here.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// Thread-safe. An empty table stays empty, so its server can shut down.
class IdTable {
 public:
  explicit IdTable(const BootstrapHandle& first)
      : first_(first), secrets_{{first.exchange_id, first.secret}} {}

  /// Creates another id with the same addresses and a new secret. Returns nothing if the table is empty.
  std::optional<BootstrapHandle> add();

  [[nodiscard]] std::optional<Secret> secret_of(std::uint64_t exchange_id) const;
  [[nodiscard]] bool empty() const;

  void remove(std::uint64_t exchange_id);
  void clear();

 private:
  BootstrapHandle first_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Secret> secrets_;  ///< by exchange id
};

}  // namespace tutti::bootstrap
