// The value of NCCL_IB_HCA: which RDMA NICs may be used.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

struct NicFilter {
  struct Entry {
    std::string name;
    std::optional<int> port;
  };

  std::vector<Entry> entries;  ///< if empty, all NICs are allowed
  bool excludes = false;       ///< the entries are those to avoid
  bool exact = false;          ///< the names are whole names, and not prefixes

  [[nodiscard]] bool allows(std::string_view name, int port) const {
    const auto matches = [&](const Entry& entry) {
      return (exact ? name == entry.name : name.starts_with(entry.name)) && entry.port.value_or(port) == port;
    };
    return entries.empty() || std::ranges::any_of(entries, matches) != excludes;
  }
};

}  // namespace tutti
