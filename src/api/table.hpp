// The table behind an opaque handle. A stale or invalid handle gives an error and not a crash.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "api/checks.hpp"
#include "support/error.hpp"

namespace tutti::api {

/// Entry::kName names the kind of handle in error messages.
template <class Opaque, class Entry>
class Table {
 public:
  /// Never destroyed: at exit the GPU runtime may be gone.
  static Table& instance() {
    static auto* table = new Table;
    return *table;
  }

  Opaque* add(Entry entry) {
    const std::scoped_lock lock(mutex_);
    return entries_.emplace(handle_of<Opaque>(++made_), std::move(entry)).first->first;
  }

  Entry find(Opaque* handle) {
    const std::scoped_lock lock(mutex_);
    return locate(handle)->second;
  }

  /// Removes the entry and returns it.
  Entry take(Opaque* handle) {
    const std::scoped_lock lock(mutex_);
    return std::move(entries_.extract(locate(handle)).mapped());
  }

 private:
  typename std::map<Opaque*, Entry>::iterator locate(Opaque* handle) {
    const auto found = entries_.find(handle);
    if (found == entries_.end())
      fail(ncclInvalidArgument, "the {} has been destroyed, or never was one", Entry::kName);
    return found;
  }

  std::mutex mutex_;
  std::map<Opaque*, Entry> entries_;
  std::uint32_t made_ = 0;
};

}  // namespace tutti::api
