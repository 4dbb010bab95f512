// Which unique ids a listener serves. An id that is never used costs an entry here, and nothing else.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// Once it is empty it stays so, and its listener can close. Any thread may use it.
class IdTable {
 public:
  explicit IdTable(const BootstrapHandle& first)
      : first_(first), secrets_{{first.exchange_id, first.secret}} {}

  /// Another id at the same addresses, with a secret of its own. Nothing if the table is empty.
  std::optional<BootstrapHandle> add();

  [[nodiscard]] std::optional<Secret> secret_of(std::uint64_t exchange_id) const;
  [[nodiscard]] bool empty() const;

  void remove(std::uint64_t exchange_id);
  void clear();

 private:
  BootstrapHandle first_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Secret> secrets_;  ///< by meeting
};

}  // namespace tutti::bootstrap
